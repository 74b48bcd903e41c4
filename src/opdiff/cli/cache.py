"""`opdiff cache`."""

import argparse

from opdiff.engine import cache, releases
from opdiff.report.messages import count


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["info", "clear"], default="info", help="default: info")


def run(args: argparse.Namespace) -> int:
    limit = cache.limit()
    if args.action == "clear":
        cache.shrink_to(0)
        releases.remove_all()
    sizes = [size for _, size, _ in cache.files()]
    print(f"{cache.folder()}: {count(len(sizes), 'file')}, {sum(sizes) / 2**20:.1f} of {limit >> 20} MiB")
    if kept := releases.environments():
        print(f"Besides, {count(len(kept), 'environment')} of other releases in {kept[0].parent}")
    return 0
