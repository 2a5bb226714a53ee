// To the search, a leading dash means "without", and a flag's two are an error that finds nothing.
document.addEventListener(
  "input",
  ({ target }) => {
    if (target.matches(".md-search__input") && /(^|\s)--/.test(target.value)) {
      target.value = target.value.replace(/(^|\s)--/g, "$1");
    }
  },
  { capture: true },
);
