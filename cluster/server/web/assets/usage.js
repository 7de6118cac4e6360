// The usage report: resource-hours by user, queue and tag.
import { getServerTime } from './api.js';
import {
  renderCardWithControls,
  renderEmptyState,
  renderHeading,
  renderMeter,
  renderQueueLink,
  renderSearchBox,
  renderTabs,
  renderTimestamp,
  renderTruncated,
} from './components.js';
import { h } from './dom.js';
import { formatCount, formatNumber } from './format.js';
import { paginateRows, renderTable } from './tables.js';

const dayLength = 86_400_000;
const ranges = [
  ['7d', '7 days'],
  ['1d', '24 hours'],
  ['month', 'This month'],
  ['last-month', 'Last month'],
  ['all', 'All time'],
];
const groupings = [
  ['user', 'By user'],
  ['queue', 'By queue'],
  ['user,queue', 'By both'],
];
const amounts = [
  ['core_hours', 'Core hours'],
  ['gib_hours', 'GiB hours'],
  ['gpu_hours', 'GPU hours'],
];

/**
 * Returns the bounds of the named range. Months are in UTC, as the periods of budgets are.
 * @param {string} [rangeName]
 * @returns {{since?: string, until?: string}}
 */
function getRangeBounds(rangeName) {
  const now = new Date(getServerTime());
  const formatMonthStart = (offset) =>
    new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + offset)).toISOString();
  if (rangeName === 'all') return {};
  if (rangeName === 'month') return { since: formatMonthStart(0) };
  if (rangeName === 'last-month') return { since: formatMonthStart(-1), until: formatMonthStart(0) };
  return { since: new Date(now - (rangeName === '1d' ? 1 : 7) * dayLength).toISOString() };
}

export const usagePage = {
  minPollInterval: 10_000,

  async load({ get, query }) {
    const [grouping] = groupings.find(([value]) => value === query.by) ?? groupings[0];
    const by = query.tag ? `${grouping},tag:${query.tag}` : grouping;
    return { grouping, rows: await get('/v1/usage', { by, ...getRangeBounds(query.range) }) };
  },

  view: ({ grouping, rows }, { query }) => [
    renderHeading('Usage'),
    h(
      'div.filters',
      renderTabs('range', 'Range', ranges),
      renderTabs('by', 'Group by', groupings),
      renderSearchBox('tag', 'And by tag key'),
    ),
    rows.length === 0
      ? h('section.card', renderEmptyState('No task has run in this range'))
      : [renderTotals(rows), renderReportCard(rows, grouping, query.tag)],
  ],
};

/** @param {object[]} rows */
const renderTotals = (rows) =>
  h(
    'div.tiles',
    amounts.map(([field, label]) =>
      h(
        'section.card.tile',
        h('h2', label),
        h('p.figure', formatNumber(rows.reduce((sum, row) => sum + row[field], 0))),
      ),
    ),
  );

/**
 * @param {object[]} allRows
 * @param {string} grouping
 * @param {string} [tagKey]
 */
function renderReportCard(allRows, grouping, tagKey) {
  const sortedRows = allRows.toSorted((a, b) => b.core_hours - a.core_hours);
  const [rows, pager] = paginateRows(sortedRows, 'from', formatCount(allRows.length, 'row'));
  const { since, until, core_hours: maxCoreHours } = sortedRows[0];
  const listTagValues = (row) => Object.values(row.tags ?? {}).join(', ');
  return renderCardWithControls(
    'Allocated resource-hours',
    h('span.muted', since ? ['From ', renderTimestamp(since), ' to '] : 'Until ', renderTimestamp(until)),
    renderTable(rows, (row) => `${row.user} ${row.queue} ${listTagValues(row)}`, [
      grouping.includes('user') && ['User', (row) => renderTruncated(row.user), 'strong'],
      grouping.includes('queue') && ['Queue', (row) => renderQueueLink(row.queue), 'plain'],
      tagKey && [`Tag ${tagKey}`, (row) => renderTruncated(listTagValues(row)) || h('span.muted', 'none')],
      [h('span.visually-hidden', 'Bar of core hours'), (row) => renderMeter(row.core_hours, maxCoreHours), 'wide'],
      ...amounts.map(([field, label]) => [label, (row) => formatNumber(row[field]), 'number']),
    ]),
    pager,
  );
}
