// This script runs before the first paint, to avoid a flash of the wrong theme.
document.documentElement.dataset.theme = localStorage.getItem('theme') ?? '';
