import sys

from opdiff.cli.main import main

sys.exit(main())
