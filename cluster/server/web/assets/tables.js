// Tables and their pagers.
import { h } from './dom.js';
import { buildPageURL, getQuery } from './navigation.js';

/** @typedef {[title: unknown, renderCell: (item: object) => unknown, className?: string]} Column */

/**
 * Renders items as a table. On a narrow screen, each row is a block whose cells repeat their column's title.
 * @param {object[]} items
 * @param {(item: object) => string | number} getKey
 * @param {(Column | false | undefined)[]} columns
 * @param {(item: object) => string | false} [getRowClass]
 */
export function renderTable(items, getKey, columns, getRowClass) {
  const visibleColumns = columns.filter(Boolean);
  const renderHeader = ([title, , className]) => h('th', { scope: 'col', class: className }, title);
  const renderRow = (item) =>
    h(
      'tr',
      { key: getKey(item), class: getRowClass?.(item) },
      visibleColumns.map(([title, renderCell, className]) =>
        h('td', { class: className, 'data-label': typeof title === 'string' && title }, renderCell(item)),
      ),
    );
  return h(
    'div.scroll',
    h('table', h('thead', h('tr', visibleColumns.map(renderHeader))), h('tbody', items.map(renderRow))),
  );
}

/**
 * @param {(item: object) => unknown} renderButtons
 * @returns {Column}
 */
export const buildActionColumn = (renderButtons) => [h('span.visually-hidden', 'Action'), renderButtons, 'act'];

/**
 * Renders links to the first page and to the next one. Either scrolls to the top of the pager's card.
 * @param {string} name The query parameter that contains the cursor.
 * @param {string | number | false} nextCursor
 * @param {string} [summary]
 */
export function renderPager(name, nextCursor, summary) {
  const isLaterPage = Boolean(getQuery()[name]);
  const renderLink = (label, cursor) =>
    h('a.button', { key: label, href: buildPageURL({ [name]: cursor }), 'data-scroll-to': 'card' }, label);
  return (
    (isLaterPage || Boolean(nextCursor)) &&
    h(
      'p.pager',
      h('span.muted', summary),
      isLaterPage && renderLink('First page', ''),
      Boolean(nextCursor) && renderLink('Next page', nextCursor),
    )
  );
}

/**
 * Returns the page of items that starts at the row offset in the query parameter name, and its pager.
 * @param {object[]} items
 * @param {string} name
 * @param {string} summary
 * @returns {[object[], unknown]}
 */
export function paginateRows(items, name, summary) {
  const pageSize = 200;
  const startIndex = Math.max(0, Number(getQuery()[name]) || 0);
  const endIndex = startIndex + pageSize;
  return [items.slice(startIndex, endIndex), renderPager(name, endIndex < items.length && endIndex, summary)];
}
