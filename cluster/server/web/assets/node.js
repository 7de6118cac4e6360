// The node detail page: its state, its tasks, and the jobs that its loss affected.
import { appendQuery, encodePath } from './api.js';
import {
  renderAge,
  renderBadge,
  renderCard,
  renderCardWithControls,
  renderEmptyState,
  renderEventList,
  renderHeading,
  renderJobLink,
  renderMessage,
  renderProperties,
  renderQueueLink,
  renderResourceTile,
  renderTimestamp,
  renderTruncated,
} from './components.js';
import { h } from './dom.js';
import { formatCount, formatElapsed, formatNumber, formatResources, listNonZeroResources } from './format.js';
import { buildPageURL } from './navigation.js';
import { renderNodeButtons, renderPermissionNote } from './node-actions.js';
import { getNodeReason } from './nodes.js';
import { renderPager, renderTable } from './tables.js';

const [defaultEventCount, maxEventCount] = [12, 1000];

export const nodePage = {
  load: ({ get, item, query }) =>
    Promise.all([
      get(encodePath`/v1/nodes/${item}`),
      get(encodePath`/pages/nodes/${item}`, { from: query.from, from_task: query.from_task }),
      get('/v1/events', { node: item, last: query.more ? maxEventCount : defaultEventCount }),
    ]),

  view: ([node, jobs, events], { query }) => [
    renderHeading(
      node.name,
      renderBadge(node.state),
      renderPermissionNote() || h('span.last.buttons', renderNodeButtons(node)),
    ),
    (getNodeReason(node) || node.draining) &&
      h('div.callout', { 'data-state': node.state }, renderReason(node), node.draining && h('p', describeDrain(node))),
    h(
      'div.tiles',
      listNonZeroResources(node.capacity).map((key) => renderResourceTile(key, node.used, node.capacity)),
      h('section.card.tile', h('h2', 'Tasks'), h('p.figure', formatNumber(node.containers))),
    ),
    (node.state !== 'lost' || jobs.tasks.length > 0) && renderTasksCard(node, jobs),
    node.state === 'lost' && renderAffectedJobsCard(node, jobs, Number(query.from) || 0),
    h('div.columns', renderCard('Details', renderNodeDetails(node)), renderEventsCard(events, query)),
  ],
};

/** @param {object} node */
function renderReason(node) {
  // The reason of a draining node repeats the deadline.
  if (node.state === 'draining') return node.drain_reason && h('p', `It is draining: ${node.drain_reason}`);
  return getNodeReason(node) && h('p', renderMessage(node.reason));
}

/** @param {object} node A node that an admin has drained. */
function describeDrain({ state, drain_deadline: deadline, drain_reason: reason }) {
  if (state === 'drained') return 'It takes no work until it is resumed.';
  if (state !== 'draining')
    return `It is also drained${reason ? ` (${reason})` : ''}, and stays so until it is resumed.`;
  if (!deadline) return 'The drain has no deadline, so its tasks run until they end.';
  return ['Drain deadline: ', renderTimestamp(deadline), ' (', renderAge(deadline), ').'];
}

/**
 * @param {(row: object) => object} getJob
 * @returns {import('./tables.js').Column[]}
 */
const buildJobColumns = (getJob) => [
  ['Name', (row) => renderTruncated(getJob(row).name), 'strong unlabelled'],
  ['User', (row) => renderTruncated(getJob(row).user)],
  ['Queue', (row) => renderQueueLink(getJob(row).queue), 'plain'],
];

/**
 * @param {object} node
 * @param {{tasks: object[], next_task: string}} jobs
 */
const renderTasksCard = (node, { tasks, next_task: nextCursor }) =>
  renderCardWithControls(
    node.state === 'lost' ? 'Tasks that wait for its lease to expire' : 'Running tasks',
    h('a', { href: appendQuery('/jobs', { node: node.name }) }, 'All jobs of this node'),
    tasks.length === 0
      ? renderEmptyState('No task runs here')
      : renderTable(tasks, ({ job, index }) => `${job.id} ${index}`, [
          ['Job', ({ job }) => renderJobLink(job.id)],
          [
            'Task',
            ({ job, index }) =>
              h('a', { href: appendQuery(encodePath`/jobs/${job.id}`, { from: index, task: index }) }, `#${index}`),
          ],
          ...buildJobColumns((task) => task.job),
          ['Allocated', (task) => formatResources(task.resources), 'muted'],
          ['Running for', (task) => formatElapsed(task.started), 'number'],
        ]),
    renderPager('from_task', nextCursor, formatCount(node.containers, 'task')),
  );

/**
 * @param {object} node
 * @param {{affected_jobs: object[], affected_job_count: number}} jobs
 * @param {number} rowOffset
 */
function renderAffectedJobsCard(node, { affected_jobs: jobs, affected_job_count: jobCount }, rowOffset) {
  const nextOffset = rowOffset + jobs.length;
  return renderCard(
    'Jobs affected by its loss',
    jobs.length === 0
      ? renderEmptyState(node.lease_expires ? 'No task is reported lost until the lease expires' : 'It lost no task')
      : renderTable(jobs, (job) => job.id, [
          ['Job', (job) => renderJobLink(job.id)],
          ...buildJobColumns((job) => job),
          ['Tasks lost', (job) => formatNumber(job.lost_tasks), 'number'],
          ['State now', (job) => job.state && renderBadge(job.state)],
        ]),
    renderPager('from', nextOffset < jobCount && nextOffset, formatCount(jobCount, 'job')),
  );
}

/** @param {object} node */
const renderNodeDetails = (node) =>
  renderProperties({
    Hostname: node.hostname,
    Rack: node.rack,
    Partition: node.partition || 'default',
    Reserved: formatResources(node.reserved),
    Reservations: node.reservations?.map(({ name, start, end }) =>
      h('p', h('a', { href: '/reservations' }, name), ' from ', renderTimestamp(start), ' to ', renderTimestamp(end)),
    ),
    Labels: Object.entries(node.labels ?? {})
      .map(([key, value]) => `${key}=${value}`)
      .join(', '),
    Isolation: node.isolation,
    Images: node.runs_images ? `yes, with ${node.oci_runtime}` : node.images_reason && `no: ${node.images_reason}`,
    Version: node.version,
    Lacks: node.missing_features?.join(', '),
    'Older keepers': node.older_keepers?.join(', '),
  });

/**
 * @param {object[]} events
 * @param {Record<string, string>} query
 */
const renderEventsCard = (events, query) =>
  renderCardWithControls(
    'Latest events',
    !query.more && events.length === defaultEventCount && h('a', { href: buildPageURL({ more: 1 }) }, 'Show more'),
    events.length
      ? renderEventList(events, (event) => renderJobLink(event.app))
      : renderEmptyState('Nothing has happened here lately'),
  );
