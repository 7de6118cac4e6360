// The queue tree page, with each queue's guarantee, share, usage and maximum.
import { appendQuery } from './api.js';
import { h } from './dom.js';
import {
  formatCount,
  formatExactAmount,
  formatExactNumber,
  formatNumber,
  formatPercent,
  getResourceLabel,
  listNonZeroResources,
} from './format.js';
import {
  formatQueueName,
  renderBadge,
  renderCommand,
  renderEmptyState,
  renderHeading,
  renderNoMatch,
  renderPartitionMenu,
  renderSearchBox,
  renderTabs,
} from './components.js';
import { refreshPage } from './navigation.js';
import { paginateRows, renderTable } from './tables.js';

const collapsedPaths = new Set();

const bars = [
  ['used', 'Use', 'allocated to its tasks'],
  ['min', 'Guarantee', 'its guaranteed minimum'],
  ['share', 'Share', 'its fair share among active queues'],
  ['max', 'Maximum', 'its allocation limit'],
];

export const queuesPage = {
  load: ({ get, query }) => get('/pages/queues', { partition: query.partition }),

  view({ queues: allQueues, total, partitions }, { query }) {
    const resourceKeys = [...new Set(['cpu', 'mem_mib', ...listNonZeroResources(total)])];
    const key = resourceKeys.includes(query.resource) ? query.resource : 'cpu';
    const search = (query.search ?? '').toLowerCase();
    const visibleQueues = allQueues.filter(({ path }) =>
      search
        ? path.toLowerCase().includes(search)
        : ![...collapsedPaths].some((ancestor) => path.startsWith(`${ancestor}.`)),
    );
    const [rows, pager] = paginateRows(visibleQueues, 'from', formatCount(visibleQueues.length, 'queue'));
    return [
      renderHeading('Queues'),
      h(
        'div.filters',
        renderSearchBox('search', 'Search by name'),
        renderTabs(
          'resource',
          'Resource',
          resourceKeys.map((name) => [name, getResourceLabel(name)]),
        ),
        renderPartitionMenu(partitions),
      ),
      h(
        'section.card',
        { key: 'tree' },
        h(
          'p.legend.card-head',
          bars.map(([field, name, description]) =>
            h('span', h('i', { 'data-bar': field }), h('b', name), ` ${description}`),
          ),
        ),
        visibleQueues.length === 0
          ? renderNoMatch('queues')
          : renderTable(rows, (queue) => queue.path, [
              ['Queue', (queue) => renderNameCell(queue, search, allQueues[0].policy)],
              [
                h(
                  'span.axis',
                  h('span', '0'),
                  h('span', `${getResourceLabel(key)}: ${formatExactAmount(key, total[key])}`),
                ),
                (queue) => renderBarCell(queue, key, total[key]),
                'wide',
              ],
              ...bars.map(([field, name]) => [
                name,
                (queue) => renderAmountCell(queue, field, key),
                field === 'used' ? 'number strong' : 'number',
              ]),
              ['Jobs', (queue) => renderCountCell(queue.running_apps + queue.pending_apps), 'number'],
              ['Tasks waiting', (queue) => renderCountCell(queue.pending_tasks), 'number'],
            ]),
        pager,
      ),
      allQueues.length <= 2 &&
        h(
          'section.card',
          { key: 'advice' },
          renderEmptyState(
            'All jobs share one queue',
            h(
              'p',
              'To give each team a guarantee, a weight and a maximum, list their queues in a file, and as an admin apply it:',
            ),
            renderCommand(
              'cat > heddle.yaml <<END\nqueues:\n  - {name: etl, weight: 3, min: 25%, max: 80%}\n' +
                '  - {name: default}\nEND\nheddle config apply heddle.yaml',
            ),
          ),
        ),
    ];
  },
};

/** @param {number} count */
const renderCountCell = (count) => (count ? formatNumber(count) : h('span.faint', '–'));

/**
 * Returns an amount of queue. The guarantee is at most what the queue gets when all queues are active.
 * @param {object} queue
 * @param {string} field
 * @param {string} key The resource.
 * @returns {number}
 */
function getAmount(queue, field, key) {
  const amount = queue[field][key] ?? 0;
  return field === 'min' ? Math.min(amount, queue.steady_share[key] || amount) : amount;
}

/**
 * @param {object} queue
 * @param {string} field
 * @param {string} key The resource.
 */
function renderAmountCell(queue, field, key) {
  const [amount, configuredAmount] = [getAmount(queue, field, key), queue[field][key] ?? 0];
  if (field === 'max') return queue.barred ? h('span.muted', 'no access') : formatExactAmount(key, amount);
  if (amount === 0) return h('span.faint', '–');
  const title = 'The guarantees add up to more than is available, so each is reduced in proportion';
  return [
    formatExactAmount(key, amount),
    amount < configuredAmount && h('span.note', { title }, ` of ${formatExactAmount(key, configuredAmount)} set`),
  ];
}

function renderNameCell(queue, flat, defaultPolicy) {
  const { path } = queue;
  const parts = path.split('.');
  const toggleQueue = () => {
    if (!collapsedPaths.delete(path)) collapsedPaths.add(path);
    refreshPage();
  };
  return h(
    'span.branch',
    { style: { '--depth': flat ? 0 : parts.length - 1 } },
    queue.leaf || flat
      ? h('span.fold')
      : h('button.fold', {
          'aria-expanded': String(!collapsedPaths.has(path)),
          'aria-label': `The queues below ${path}`,
          onclick: toggleQueue,
        }),
    h(
      'a.name',
      { href: appendQuery('/jobs', { queue: path }), title: `The jobs in ${path}` },
      flat ? formatQueueName(path) : parts.at(-1),
    ),
    h(
      'span.note',
      [
        (path === 'root' || queue.policy !== defaultPolicy) && queue.policy,
        queue.weight !== 1 && `weight ${formatExactNumber(queue.weight)}`,
      ]
        .filter(Boolean)
        .join(' · '),
    ),
    queue.state === 'closed' && renderBadge('closed'),
  );
}

function renderBarCell(queue, key, total) {
  return h(
    'span.bullet',
    { 'aria-hidden': 'true' },
    bars.toReversed().map(([field, name]) =>
      h('i', {
        'data-bar': field,
        title: `${name}: ${formatExactAmount(key, getAmount(queue, field, key))}`,
        style: { width: formatPercent(getAmount(queue, field, key), total) },
      }),
    ),
  );
}
