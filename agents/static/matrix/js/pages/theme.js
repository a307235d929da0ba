// A classic script, so that it runs before the first paint and prevents a flash of the wrong theme.
document.documentElement.dataset.theme = localStorage.getItem("matrix-theme") ?? "system";
