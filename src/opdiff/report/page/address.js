// What is shown lives in the address, so that a link, a reload and Back all work.

const FILTERS = ["q", "target", "from", "verdict", "change", "severity", "op"];

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries([...FILTERS, "open"].map((name) => [name, given.get(name) ?? ""]));
}

function addressOf(view) {
  const address = new URL(location.href);
  address.hash = new URLSearchParams(Object.entries(view).filter(([, value]) => value)).toString();
  return address.href;
}

// With `amend` there is no new step in the history, as for each further letter of a search.
function writeAddress(view, amend) {
  if (addressOf(view) === location.href) return;
  try {
    history[amend ? "replaceState" : "pushState"](null, "", addressOf(view));
  } catch {
    // A sandboxed frame may have no history, and the page works without one.
  }
}

const isFiltered = (view) => FILTERS.some((name) => view[name]);
