// The URL contains all view state, so that any view can be bookmarked or shared.
import { appendQuery } from './api.js';

export const currentUser = {
  user: document.documentElement.dataset.user,
  admin: document.documentElement.dataset.admin === 'true',
};

export const getQuery = () => Object.fromEntries(new URLSearchParams(location.search));

// buildPageURL returns the current URL with changes applied to its query parameters.
export const buildPageURL = (changes) => appendQuery(location.pathname, { ...getQuery(), ...changes });

/**
 * Reloads the data of the page.
 * @param {() => void} [afterRender] Called once the page has rendered the new data.
 * @returns {Promise<unknown>} Resolves once an update has succeeded or failed.
 */
export function refreshPage(afterRender) {
  dispatchEvent(new CustomEvent('refresh', { detail: afterRender }));
  return new Promise((resolve) => addEventListener('updated', resolve, { once: true }));
}

/**
 * @param {string} url
 * @param {() => void} [afterRender]
 */
export function navigateTo(url, afterRender) {
  history.pushState(null, '', url);
  refreshPage(afterRender);
}

/**
 * Replaces all query parameters, without adding a browser history entry or updating the page.
 * @param {object} query
 */
export const replaceQuery = (query) => history.replaceState(null, '', appendQuery(location.pathname, query));

// firstPageQuery resets the parameters of all pagers.
export const firstPageQuery = { from: '', from_task: '', from_budget: '', before: '', after: '' };

// applyFilter changes the query parameters without adding a browser history entry.
export function applyFilter(changes) {
  replaceQuery({ ...getQuery(), ...firstPageQuery, ...changes });
  refreshPage();
}
