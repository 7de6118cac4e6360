// The page of fair-share standings and budgets.
import {
  formatQueueName,
  renderBadge,
  renderCard,
  renderEmptyState,
  renderHeading,
  renderMeter,
  renderNoMatch,
  renderPartitionMenu,
  renderQueueLink,
  renderSearchBox,
  renderTimestamp,
  renderTruncated,
} from './components.js';
import { h } from './dom.js';
import { formatCount, formatExactNumber, formatNumber, formatRatio } from './format.js';
import { paginateRows, renderTable } from './tables.js';

export const sharesPage = {
  minPollInterval: 3000,

  load: ({ get, query: { partition } }) =>
    Promise.all([get('/v1/shares', { partition }), get('/pages/queues', { partition })]),

  view([shares, { queues, partitions }], { query }) {
    const search = (query.search ?? '').toLowerCase();
    const isMatch = ({ queue, user = '' }) =>
      [formatQueueName(queue), user].some((name) => name.toLowerCase().includes(search));
    return [
      renderHeading('Shares'),
      h('div.filters', renderSearchBox('search', 'Search by queue or user'), renderPartitionMenu(partitions)),
      renderStandingsCard(shares.filter(isMatch)),
      renderBudgetsCard(listBudgets(shares, queues).filter(isMatch), Boolean(search)),
    ];
  },
};

/**
 * @param {number} standing
 * @returns {string}
 */
const formatStanding = (standing) =>
  standing > 0 && standing < 0.0001 ? '<0.0001' : formatExactNumber(Number(standing.toPrecision(3)));

/** @param {object} share */
const renderShareBar = ({ usage, decayed_usage: decayedUsage, entitlement }) =>
  h(
    'span.bullet',
    { 'aria-hidden': 'true' },
    Object.entries({ used: usage, min: decayedUsage, share: entitlement }).map(([bar, fraction]) =>
      h('i', { 'data-bar': bar, style: { width: `${100 * Math.min(1, fraction)}%` } }),
    ),
  );

/** @param {object[]} shares */
function renderStandingsCard(shares) {
  const [rows, pager] = paginateRows(shares, 'from', formatCount(shares.length, 'row'));
  const renderLegendItem = (bar, name, description) =>
    h('span', h('i', { 'data-bar': bar }), h('b', name), ` ${description}`);
  return renderCard(
    'Fair-share standing',
    h(
      'p.legend.card-head',
      renderLegendItem('used', 'Usage', 'now'),
      renderLegendItem('min', 'Past usage', 'a decaying average'),
      renderLegendItem('share', 'Entitlement', 'by its largest resource share'),
      h('span', 'Under fairshare, the sibling with the lowest standing goes first.'),
    ),
    rows.length === 0
      ? renderNoMatch('queues or users')
      : renderTable(rows, (share) => `${share.queue} ${share.user}`, [
          ['Queue', (share) => renderQueueLink(share.queue), 'plain'],
          ['User', (share) => renderTruncated(share.user), 'strong'],
          [h('span.axis', h('span', '0'), h('span', '100%')), renderShareBar, 'wide'],
          ['Weight', (share) => formatExactNumber(share.weight), 'number'],
          ['Entitlement', (share) => formatRatio(share.entitlement), 'number'],
          ['Usage', (share) => formatRatio(share.usage), 'number'],
          ['Past usage', (share) => formatRatio(share.decayed_usage), 'number'],
          ['Standing', (share) => formatStanding(share.standing), 'number strong'],
          ['Rank', (share) => share.rank || null, 'number'],
        ]),
    pager,
  );
}

/**
 * Returns each budget once. A queue's user_budget also has a row without spending, for the users who have none.
 * @param {object[]} shares
 * @param {object[]} queues
 * @returns {object[]}
 */
function listBudgets(shares, queues) {
  const budgets = new Map();
  for (const { path, budget, user_budget: userBudget } of queues) {
    if (budget) budgets.set(`${path} `, budget);
    if (!userBudget) continue;
    const [cpuHours, gpuHours] = [userBudget.cpu_hours, userBudget.gpu_hours].map((limit) => limit >= 0 && { limit });
    budgets.set(`${path} *`, {
      queue: path,
      isForEachUser: true,
      period: userBudget.period,
      cpu_hours: cpuHours,
      gpu_hours: gpuHours,
    });
  }
  for (const budget of shares.flatMap((share) => share.budgets ?? [])) {
    if (budget.user) budgets.set(`${budget.queue} ${budget.user}`, budget);
  }
  return [...budgets.keys()].sort().map((key) => ({ key, ...budgets.get(key) }));
}

/** @param {{limit: number, spent?: number} | undefined} hours */
function renderBudgetHours(hours) {
  if (!hours) return h('span.muted', 'no limit');
  if (hours.spent === undefined) return formatExactNumber(hours.limit);
  return h(
    'span.gauge',
    renderMeter(hours.spent, hours.limit),
    `${formatNumber(hours.spent)} of ${formatExactNumber(hours.limit)}`,
    hours.remaining === 0 ? renderBadge('spent') : h('span.note', `${formatNumber(hours.remaining)} left`),
  );
}

/**
 * @param {object[]} budgets
 * @param {boolean} isFiltered
 */
function renderBudgetsCard(budgets, isFiltered) {
  const [rows, pager] = paginateRows(budgets, 'from_budget', formatCount(budgets.length, 'budget'));
  const renderHolder = ({ user, isForEachUser }) =>
    user ? renderTruncated(user) : h('span.muted', isForEachUser ? 'each user' : 'the whole queue');
  const renderNoBudgets = () =>
    renderEmptyState(
      'No queue has a budget',
      h('p', 'An admin sets one in the configuration: ', h('code', 'budget: {cpu_hours: 1000, period: month}')),
    );
  return renderCard(
    'Budgets',
    rows.length === 0
      ? isFiltered
        ? renderNoMatch('budgets')
        : renderNoBudgets()
      : renderTable(rows, (budget) => budget.key, [
          ['Queue', (budget) => renderQueueLink(budget.queue), 'plain'],
          ['For', renderHolder],
          ['Core hours', (budget) => renderBudgetHours(budget.cpu_hours)],
          ['GPU hours', (budget) => renderBudgetHours(budget.gpu_hours)],
          ['Period', (budget) => budget.period],
          ['Resets', (budget) => renderTimestamp(budget.period_end), 'muted'],
        ]),
    pager,
  );
}
