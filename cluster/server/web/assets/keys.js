// Keyboard shortcuts. Every control is also accessible with Tab and Enter.
import { showDialog } from './dialog.js';
import { h } from './dom.js';
import { navigateTo } from './navigation.js';

const destinations = {
  o: '/',
  j: '/jobs',
  t: '/triggers',
  q: '/queues',
  s: '/shares',
  u: '/usage',
  n: '/nodes',
  r: '/reservations',
  v: '/servers',
};

function moveRowFocus(step) {
  const links = [...document.querySelectorAll('main tbody tr')].map((row) => row.querySelector('a')).filter(Boolean);
  const index = links.findIndex((link) => link.closest('tr').contains(document.activeElement));
  links[Math.min(links.length - 1, Math.max(0, index + step))]?.focus();
}

const createClickHandler = (id) => () => document.getElementById(id).click();

const shortcuts = {
  '/': ['Search', () => document.querySelector('input[type=search]')?.focus()],
  j: ['Next row', () => moveRowFocus(1)],
  k: ['Previous row', () => moveRowFocus(-1)],
  p: ['Pause or resume the updates', createClickHandler('live')],
  t: ['Light or dark', createClickHandler('theme')],
  '?': ['This list', showShortcuts],
};

export function showShortcuts() {
  const row = (keys, description) => [
    h(
      'dt',
      keys.map((key) => h('kbd', key)),
    ),
    h('dd', description),
  ];
  showDialog(
    'Keyboard shortcuts',
    h(
      'dl.facts',
      Object.entries(destinations).map(([key, url]) => row(['g', key], `Go to the ${url.slice(1) || 'overview'}`)),
      Object.entries(shortcuts).map(([key, [description]]) => row([key], description)),
      row(['←', '→', '↑', '↓'], 'Move within a chart or the map'),
    ),
  );
}

export function registerShortcuts() {
  let previous;
  addEventListener('keydown', (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector('dialog[open]')) return;
    if (target.matches('input, select')) {
      if (key === 'Escape' || (key === 'Enter' && target.type === 'search')) target.blur();
      return;
    }
    const destination = previous === 'g' && destinations[key];
    previous = key;
    if (destination) navigateTo(destination);
    else if (shortcuts[key]) shortcuts[key][1]();
    else return;
    event.preventDefault();
  });
}
