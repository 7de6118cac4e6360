// The overview page: cluster utilization, usage by queue, pending jobs and recent events.
import { encodePath, appendQuery } from './api.js';
import './chart.js';
import { h } from './dom.js';
import {
  formatAmount,
  formatCompactNumber,
  formatCount,
  formatNumber,
  listNonZeroResources,
  getResourceLabel,
} from './format.js';
import {
  renderAge,
  renderCard,
  renderCardWithControls,
  renderTruncated,
  renderEmptyState,
  renderEventList,
  renderHeading,
  renderJobLink,
  renderNoJobs,
  renderNoNodes,
  renderNodeLink,
  renderMessage,
  renderResourceTile,
  formatQueueName,
  renderTabs,
  sumCounts,
  renderTriggerLink,
} from './components.js';

// chartedResources is the order of the resources in a usage point.
const chartedResources = ['cpu', 'mem_mib', 'gpu'];
const colourCount = 8;

// Explanations are cached for explanationTTL ms, because each makes the planner scan every node, and this page polls.
const explanationTTL = 10_000;
let explanationCache = [];

export const overviewPage = {
  async load({ get, query }) {
    const [summary, pendingPage, events] = await Promise.all([
      get('/pages/overview', { span: query.span }),
      get('/v1/apps', { state: 'pending', limit: 4 }),
      get('/v1/events', { last: 8 }),
    ]);
    const pendingJobs = await Promise.all(
      pendingPage.apps.map(async (app) => {
        const cachedEntry = explanationCache.find(({ id, until }) => id === app.id && until > performance.now());
        return (
          cachedEntry ?? {
            ...app,
            why: await get(encodePath`/v1/apps/${app.id}/why`, { reasons_only: true }),
            until: performance.now() + explanationTTL,
          }
        );
      }),
    );
    explanationCache = pendingJobs;
    return { ...summary, pendingJobs, events };
  },

  view({ status, use: usagePoints, pendingJobs, events }, { query }) {
    const [hasNodes, hasJobs] = [sumCounts(status.nodes) > 0, sumCounts(status.jobs) > 0];
    return [
      renderHeading(
        'Overview',
        h(
          'a.muted',
          { href: '/servers' },
          status.servers.length > 1
            ? `${status.leader} leads ${status.servers.length} servers`
            : `Server ${status.leader}`,
        ),
      ),
      status.problem && h('p.problem', { role: 'alert' }, `The cluster takes no work: ${status.problem}`),
      h(
        'div.tiles',
        listNonZeroResources(status.capacity).map((key) => renderResourceTile(key, status.used, status.capacity)),
        renderCountTile('Nodes', '/nodes', 'ready', status.nodes, ['draining', 'drained', 'unhealthy', 'lost']),
        renderCountTile('Jobs', '/jobs', 'running', status.jobs, ['pending', 'failed']),
      ),
      !hasNodes && h('section.card', { key: 'no nodes' }, renderNoNodes()),
      !hasJobs && h('section.card', { key: 'no jobs' }, renderNoJobs()),
      hasJobs && [
        renderUsageCard(usagePoints, status, query),
        h(
          'div.columns',
          renderPendingCard(pendingJobs, status.jobs.pending),
          renderCard('Latest events', renderEventList(events, renderEventSubject)),
        ),
      ],
    ];
  },
};

const renderEventSubject = (event) =>
  renderJobLink(event.app) ||
  renderTriggerLink(event.trigger, event.owner) ||
  renderNodeLink(event.node) ||
  formatQueueName(event.queue ?? '');

function renderCountTile(title, url, primaryState, counts, otherStates) {
  return h(
    'section.card.tile',
    { key: title },
    h('h2', title),
    h(
      'p.figure',
      h('a', { href: appendQuery(url, { state: primaryState }) }, formatNumber(counts[primaryState] ?? 0)),
      h('span', ` ${primaryState}`),
    ),
    h(
      'p.aside',
      otherStates
        .filter((state) => counts[state])
        .map((state) =>
          h(
            'a',
            { key: state, 'data-state': state, href: appendQuery(url, { state }) },
            `${formatNumber(counts[state])} ${state}`,
          ),
        ),
    ),
  );
}

function renderUsageCard(points, status, query) {
  const resourceKeys = chartedResources.filter((key) => key !== 'gpu' || status.capacity.gpu > 0);
  const key = resourceKeys.includes(query.resource) ? query.resource : 'cpu';
  const index = chartedResources.indexOf(key);
  const time = { times: points.map((point) => point.time * 1000), gaps: points.map((point) => point.after_gap) };
  const chart = (label, model) =>
    h(
      'figure',
      h('figcaption', label),
      h('time-chart', { role: 'group', 'aria-label': label, model: { ...time, ...model } }),
    );
  return renderCardWithControls(
    'Use over time',
    [
      renderTabs(
        'resource',
        'Resource',
        resourceKeys.map((name) => [name, getResourceLabel(name)]),
      ),
      renderTabs(
        'span',
        'Span',
        ['15m', '3h', '1d', '7d', '30d'].map((span) => [span, span]),
      ),
    ],
    points.length === 0
      ? renderEmptyState('Nothing has been measured yet', h('p', 'The first point comes within a few seconds.'))
      : h(
          'div.charts',
          chart(`${getResourceLabel(key)} by queue`, {
            areas: buildQueueAreas(points, index),
            line: { name: 'capacity', colour: 'var(--muted)', values: points.map((point) => point.capacity[index]) },
            binary: key === 'mem_mib',
            format: key === 'mem_mib' ? (value) => formatAmount(key, value) : formatCompactNumber,
          }),
          chart('Tasks', {
            areas: [
              ['running', 'var(--series-0)'],
              ['waiting', 'var(--waiting)'],
            ].map(([name, colour]) => ({ name, colour, values: points.map((point) => point[name]) })),
            format: (value) => formatCompactNumber(Math.round(value)),
          }),
        ),
  );
}

// buildQueueAreas assigns a colour to each of the largest queues, in name order so that the colours are stable.
function buildQueueAreas(points, index) {
  const sums = new Map();
  for (const point of points) {
    for (const [name, usage] of Object.entries(point.queues)) sums.set(name, (sums.get(name) ?? 0) + usage[index]);
  }
  const queueNames = [...sums.keys()];
  const largestNames = queueNames
    .filter(Boolean)
    .sort((a, b) => sums.get(b) - sums.get(a))
    .slice(0, colourCount)
    .sort();
  const otherNames = queueNames.filter((name) => !largestNames.includes(name));
  const area = (name, colour, members) => ({
    name,
    colour,
    values: points.map((point) =>
      Object.entries(point.queues).reduce(
        (sum, [queue, usage]) => sum + (members.includes(queue) ? usage[index] : 0),
        0,
      ),
    ),
  });
  return [
    ...largestNames.map((name, i) => area(name, `var(--series-${i})`, [name])),
    area('others', 'var(--faint)', otherNames),
  ].filter(({ values }) => values.some(Boolean));
}

function renderPendingCard(jobs, pendingCount) {
  return renderCardWithControls(
    'Waiting, and why',
    pendingCount > jobs.length && h('a', { href: '/jobs?state=pending' }, `All ${formatCount(pendingCount, 'job')}`),
    jobs.length === 0
      ? renderEmptyState('No job is waiting to start')
      : h(
          'ul.waiting',
          jobs.map((job) =>
            h(
              'li',
              { key: job.id },
              h(
                'p',
                renderJobLink(job.id),
                h('b', renderTruncated(job.name)),
                h('span.muted.last', `${job.user} · `, renderAge(job.submitted)),
              ),
              h('p.muted', renderMessage(job.why.reasons[0]?.message ?? 'it is about to start')),
            ),
          ),
        ),
  );
}
