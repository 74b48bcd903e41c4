"""The runtimes that can give a second opinion on a model."""

from collections.abc import Collection, Iterator, Sequence

from opdiff.core.model import Model
from opdiff.core.target import Target
from opdiff.engine import registry


def of(model: Model) -> list[Target]:
    """The default runtimes without their optimizers, cheapest first."""
    plain = (
        registry.runtime(each).unoptimized(each) or each for each in map(Target, registry.default_runtimes())
    )
    routes = (route for each in plain if (route := registry.route(model.format, each)))
    return [route.target for route in sorted(routes, key=lambda route: route.cost)]


def installed(targets: Sequence[Target], model: Model, avoiding: Collection[str] = ()) -> Iterator[Target]:
    """Those that reach the model without a converter that guesses, or one of those to avoid."""
    for target in targets:
        route = registry.route(model.format, target)
        if (
            route
            and not route.missing
            and not route.guesses
            and not set(avoiding).intersection(route.converters)
        ):
            yield target
