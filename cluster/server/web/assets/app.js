// Routes the URL to a page, and polls the server to keep the page current.
import { applyActionLock } from './actions.js';
import { APIError, getJSON, signOut } from './api.js';
import { renderEmptyState, renderMessage } from './components.js';
import { h, patch } from './dom.js';
import { capitalize } from './format.js';
import { jobPage } from './job.js';
import { jobsPage } from './jobs.js';
import { registerShortcuts, showShortcuts } from './keys.js';
import { navigateTo, getQuery } from './navigation.js';
import { nodePage } from './node.js';
import { nodesPage } from './nodes.js';
import { overviewPage } from './overview.js';
import { queuesPage } from './queues.js';
import { discardRepeatedClicks } from './repeated-clicks.js';
import { reservationsPage } from './reservations.js';
import { serversPage } from './servers.js';
import { sharesPage } from './shares.js';
import { triggerPage, triggersPage } from './triggers.js';
import { usagePage } from './usage.js';

/**
 * @typedef {object} PageContext
 * @property {string} [item] The job, node or trigger in the path.
 * @property {Record<string, string>} query
 * @property {(url: string, parameters?: object) => Promise<any>} get Fetches JSON, until the next update begins.
 */

// A page has load(), which fetches its data, view(), which renders it, and optionally its own minPollInterval. Each
// section has a list page, and optionally a detail page.
const sections = {
  '': [overviewPage],
  jobs: [jobsPage, jobPage],
  triggers: [triggersPage, triggerPage],
  queues: [queuesPage],
  shares: [sharesPage],
  usage: [usagePage],
  nodes: [nodesPage, nodePage],
  reservations: [reservationsPage],
  servers: [serversPage],
};

// The poll interval is pollIntervalFactor times the duration of the last update, which reduces load on a busy server.
const [minPollInterval, maxPollInterval, pollIntervalFactor] = [1000, 10_000, 8];

const getElement = (id) => document.getElementById(id);
const mainElement = getElement('page');
let renderedPath,
  loadController,
  pollTimer,
  afterNextRender,
  isPaused = false,
  isShowingErrorPage = false;

async function updatePage() {
  clearTimeout(pollTimer);
  loadController?.abort();
  const { signal } = (loadController = new AbortController());
  const startTime = performance.now();
  const [, section, item] = location.pathname.split('/').map(decodeURIComponent);
  const page = sections[section][item ? 1 : 0];
  const context = { item, query: getQuery(), get: (url, parameters) => getJSON(url, parameters, signal) };
  try {
    const data = await page.load(context);
    if (signal.aborted) return;
    renderPage(section, item ?? capitalize(section || 'overview'), page.view(data, context));
    isShowingErrorPage = false;
    setConnectionError('');
    afterNextRender?.();
    afterNextRender = undefined;
  } catch (error) {
    if (signal.aborted) return;
    showLoadError(section, error);
  }
  dispatchEvent(new Event('updated'));
  const pollInterval = Math.min(maxPollInterval, pollIntervalFactor * (performance.now() - startTime));
  if (!isPaused && !document.hidden)
    pollTimer = setTimeout(updatePage, Math.max(page.minPollInterval ?? minPollInterval, pollInterval));
}

/**
 * Shows error above the page, which keeps its content and focus. Only a page that has no content yet is replaced.
 * @param {string} section
 * @param {Error} error
 */
function showLoadError(section, error) {
  const isRejected = error instanceof APIError && [400, 403, 404].includes(error.status);
  const hasContent = renderedPath === location.pathname && !isShowingErrorPage;
  if (isRejected && !hasContent) {
    const link = location.search
      ? h('a', { href: location.pathname }, 'Clear the filters')
      : h('a', { href: `/${section}` }, `Back to the ${section || 'overview'}`);
    renderPage(section, 'Nothing to show', [
      h('h1', 'Nothing to show'),
      h('section.card', renderEmptyState(renderMessage(error.message), link)),
    ]);
    isShowingErrorPage = true;
    setConnectionError('');
  } else if (error instanceof APIError) {
    setConnectionError(capitalize(error.message), isRejected);
  } else {
    setConnectionError('This server does not respond. If it stays down, heddle ui prints a link to another');
    console.warn(error);
  }
}

function renderPage(section, title, content) {
  const isNewPage = renderedPath !== location.pathname;
  if (isNewPage) mainElement.replaceChildren();
  patch(mainElement, content);
  applyActionLock();
  mainElement.ariaBusy = null;
  if (!isNewPage) return;
  document.title = `${title} · Heddle`;
  for (const link of document.querySelectorAll('header nav a'))
    link.ariaCurrent = link.pathname === `/${section}` ? 'page' : null;
  if (renderedPath) {
    scrollTo(0, 0);
    mainElement.focus({ preventScroll: true });
  }
  renderedPath = location.pathname;
}

function setConnectionError(message, isServerReachable) {
  getElement('connection-error').hidden = !message;
  patch(getElement('connection-error'), message && `${message}. The data may be stale; the page keeps retrying.`);
  getElement('live').dataset.state = isPaused ? 'paused' : message && !isServerReachable ? 'offline' : 'live';
  getElement('live').textContent = capitalize(getElement('live').dataset.state);
}

function redrawFigures() {
  for (const renderValue of document.querySelectorAll('node-map')) renderValue.redraw();
}

const darkSchemeQuery = matchMedia('(prefers-color-scheme: dark)');

// switchTheme toggles the theme. Selecting the system theme clears the stored preference, so that the UI tracks later
// changes of the system theme.
function switchTheme() {
  const { dataset } = document.documentElement;
  const systemTheme = darkSchemeQuery.matches ? 'dark' : 'light';
  const selectedTheme = (dataset.theme || systemTheme) === 'dark' ? 'light' : 'dark';
  dataset.theme = selectedTheme === systemTheme ? '' : selectedTheme;
  localStorage.setItem('theme', dataset.theme);
  redrawFigures();
}

function handleLinkClick(event) {
  const link = event.target.closest('a[href^="/"]:not([download])');
  if (!link || event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  navigateTo(link.href, createScroller(link));
}

/**
 * Returns a function that scrolls to the target in the data-scroll-to attribute of link: an element's id, or "card".
 * @param {HTMLAnchorElement} link
 * @returns {(() => void) | undefined}
 */
function createScroller(link) {
  const { scrollTo: targetName } = link.dataset;
  if (!targetName) return undefined;
  const target = targetName === 'card' ? link.closest('.card') : getElement(targetName);
  const isFirstCard = target === mainElement.querySelector('.card');
  return () => (isFirstCard ? scrollTo(0, 0) : target.scrollIntoView());
}

function handleNavigation(event) {
  afterNextRender = event.detail;
  mainElement.ariaBusy = 'true';
  updatePage();
}

getElement('theme').onclick = switchTheme;
getElement('keys').onclick = showShortcuts;
getElement('live').onclick = () => {
  isPaused = !isPaused;
  updatePage();
};
getElement('sign-out').onclick = () => signOut().catch((error) => setConnectionError(capitalize(error.message)));
darkSchemeQuery.addEventListener('change', redrawFigures);
addEventListener('click', handleLinkClick);
addEventListener('popstate', handleNavigation);
addEventListener('refresh', handleNavigation);
document.addEventListener('visibilitychange', () => document.hidden || isPaused || updatePage());
registerShortcuts();
discardRepeatedClicks();
updatePage();
