// The page of advance reservations, with their timeline.
import { appendQuery, getServerTime } from './api.js';
import {
  renderBadge,
  renderCard,
  renderCardWithControls,
  renderCommand,
  renderEmptyState,
  renderHeading,
  renderJobLink,
  renderNodeLink,
  renderTabs,
  renderTimestamp,
  renderTruncated,
} from './components.js';
import { h } from './dom.js';
import { formatCount, formatDateTime, formatDuration, formatPercent, formatRelativeTime } from './format.js';
import { renderTable } from './tables.js';

const dayLength = 86_400_000;
const spans = [
  ['', 'All'],
  ['1', '24 hours'],
  ['7', '7 days'],
  ['30', '30 days'],
];
const [maxListedNodes, maxListedJobs] = [3, 5];

export const reservationsPage = {
  minPollInterval: 3000,

  load: ({ get }) => get('/v1/reservations'),

  view({ reservations }, { query }) {
    const sortedReservations = (reservations ?? []).toSorted((a, b) => Date.parse(a.start) - Date.parse(b.start));
    return [
      renderHeading('Reservations'),
      sortedReservations.length === 0
        ? h('section.card', renderNoReservations())
        : [renderTimelineCard(sortedReservations, query), renderDetailsCard(sortedReservations)],
    ];
  },
};

const renderNoReservations = () =>
  renderEmptyState(
    'No node is reserved',
    h('p', 'An admin reserves nodes for maintenance, or for a user or a group:'),
    renderCommand('heddle reservation create kernel --start 1d --duration 2h --all-nodes --maintenance'),
  );

/**
 * @param {object[]} reservations
 * @param {Record<string, string>} query
 */
function renderTimelineCard(reservations, query) {
  const now = getServerTime();
  const lastEnd = Math.max(...reservations.map(({ end }) => Date.parse(end)));
  const length = Number(query.days) > 0 ? query.days * dayLength : Math.max(60_000, lastEnd - now);
  const renderBar = ({ start, end, maintenance }) => {
    const [startOffset, endOffset] = [Math.max(0, Date.parse(start) - now), Math.min(length, Date.parse(end) - now)];
    return h(
      'span.timeline.ruled',
      startOffset < length &&
        h('i', {
          'data-state': maintenance ? 'maintenance' : 'reserved',
          title: `From ${formatDateTime(start)} to ${formatDateTime(end)}`,
          style: { left: formatPercent(startOffset, length), width: formatPercent(endOffset - startOffset, length) },
        }),
    );
  };
  const axis = h(
    'span.axis',
    h('span', 'now'),
    [length / 2, length].map((offset) => h('span', `+${formatDuration(offset)}`)),
  );
  const describeStart = ({ active, start, end }) =>
    active ? `ends ${formatRelativeTime(end)}` : `starts ${formatRelativeTime(start)}`;
  return renderCardWithControls(
    'Timeline',
    renderTabs('days', 'Span', spans),
    renderTable(reservations, (reservation) => reservation.name, [
      ['Name', (reservation) => renderTruncated(reservation.name), 'strong'],
      ['State', (reservation) => renderBadge(reservation.active ? 'active' : 'scheduled'), 'unlabelled'],
      ['When', describeStart, 'muted unlabelled'],
      [axis, renderBar, 'wide widest'],
    ]),
  );
}

/**
 * @param {unknown[]} links
 * @param {number} maxCount
 */
const renderLinkList = (links, maxCount) =>
  h(
    'span',
    links.slice(0, maxCount).map((link, index) => [index > 0 && ', ', link]),
    links.length > maxCount && ', …',
  );

/** @param {object} reservation */
function renderReservedNodes({ nodes, partition, node_count: nodeCount }) {
  if (nodes) return [renderLinkList(nodes.map(renderNodeLink), maxListedNodes), ` (${nodeCount})`];
  const label = partition ? `partition ${partition}` : 'all nodes';
  return [h('a', { href: appendQuery('/nodes', { partition }) }, label), ` (${nodeCount})`];
}

/** @param {object} reservation */
const renderOverlap = ({ overlapping_tasks: taskCount, overlapping_jobs: jobs = [] }) =>
  taskCount > 0 && [`${formatCount(taskCount, 'task')} of `, renderLinkList(jobs.map(renderJobLink), maxListedJobs)];

/** @param {object[]} reservations */
const renderDetailsCard = (reservations) =>
  renderCard(
    'Details',
    renderTable(reservations, (reservation) => reservation.name, [
      ['Name', (reservation) => renderTruncated(reservation.name), 'strong'],
      ['For', (reservation) => renderTruncated(reservation.for ?? 'maintenance')],
      ['Nodes', renderReservedNodes, 'wrapped'],
      ['Start', (reservation) => renderTimestamp(reservation.start)],
      ['Duration', (reservation) => reservation.duration],
      ['May stop', renderOverlap, 'wrapped'],
      ['Reason', (reservation) => reservation.reason, 'wrapped muted'],
    ]),
  );
