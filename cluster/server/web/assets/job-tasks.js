// The task table of the job page, with the timeline of attempts.
import { getServerTime } from './api.js';
import {
  hasEnded,
  jobStates,
  renderBadge,
  renderCardWithControls,
  renderEmptyState,
  renderNodeLink,
  renderTabs,
  renderTruncated,
  sumCounts,
} from './components.js';
import { h } from './dom.js';
import {
  capitalize,
  formatCode,
  formatCount,
  formatDuration,
  formatElapsed,
  formatMemory,
  formatPercent,
  formatRatio,
} from './format.js';
import { hasIndependentTasks, renderCancelTaskButton } from './job-actions.js';
import { isSparkJob } from './job-master.js';
import { buildPageURL } from './navigation.js';
import { buildActionColumn, renderPager, renderTable } from './tables.js';

/**
 * Returns the attempts of task, without the grants that a node rejected.
 * @param {object} [task]
 * @returns {object[]}
 */
export const listAttempts = (task) => task?.tries.filter((attempt) => !attempt.refused || attempt.cause) ?? [];

function renderResult({ cause, exit_code: code, message }) {
  if (cause === 'exit') return `exit ${code}`;
  return cause && h('span', { title: message }, formatCode(cause));
}

function getAttemptState(attempt) {
  if (!attempt.ended) return 'running';
  if (attempt.cause === 'exit' && attempt.exit_code === 0) return 'succeeded';
  return ['cancelled', 'preempted', 'drained', 'requeued'].includes(attempt.cause) ? 'cancelled' : 'failed';
}

/**
 * Renders the CPU time of an ended attempt, and its share of the requested cores.
 * @param {object} attempt
 */
export function renderCPUTime({ cpu_seconds: cpuSeconds, started, ended, resources }) {
  if (!cpuSeconds) return null;
  const requestedSeconds = (resources.cpu * (Date.parse(ended) - Date.parse(started))) / 1000;
  return [
    formatDuration(1000 * cpuSeconds),
    requestedSeconds > 0 &&
      h('span.note', ` ${formatRatio(cpuSeconds / requestedSeconds)} of ${formatCount(resources.cpu, 'core')}`),
  ];
}

/**
 * Renders the peak memory of an ended attempt, and its request.
 * @param {object} attempt
 */
export const renderPeakMemory = ({ peak_mem_mib: peakMiB, resources }) =>
  peakMiB > 0 && [
    formatMemory(peakMiB),
    resources.mem_mib > 0 && h('span.note', ` of ${formatMemory(resources.mem_mib)}`),
  ];

/**
 * @param {object} app
 * @returns {import('./tables.js').Column} The column that draws each task's attempts since the job's submission.
 */
function buildTimelineColumn(app) {
  const start = Date.parse(app.submitted);
  const length = Math.max(1, (app.ended ? Date.parse(app.ended) : getServerTime()) - start);
  const getOffset = (time) => (time ? Date.parse(time) - start : length);
  const renderSegment = (startOffset, endOffset, attributes) =>
    h('i', {
      ...attributes,
      style: { left: formatPercent(startOffset, length), width: formatPercent(endOffset - startOffset, length) },
    });
  const renderTimeline = (task) =>
    h(
      'span.timeline',
      renderSegment(0, hasEnded(task.state) ? getOffset(task.ended) : length, { class: 'waited', title: 'Waiting' }),
      listAttempts(task).map((attempt) =>
        renderSegment(getOffset(attempt.started), getOffset(attempt.ended), {
          'data-state': getAttemptState(attempt),
          title:
            `Attempt ${attempt.attempt} on ${attempt.node}: ` +
            `${formatElapsed(attempt.started, attempt.ended)}, ${formatCode(attempt.cause || 'running')}`,
        }),
      ),
    );
  return [h('span.axis', h('span', 'submitted'), h('span', `+${formatDuration(length)}`)), renderTimeline, 'wide'];
}

/**
 * @param {object} app
 * @param {number} index
 * @returns {string}
 */
function formatTaskName(app, index) {
  if (app.master && index === 0) return 'master';
  return isSparkJob(app) ? `executor #${index}` : `#${index}`;
}

/**
 * @param {object} app
 * @param {Record<string, string>} query
 */
function renderStateTabs(app, query) {
  const states = jobStates.filter((state) => app.counts[state] || state === query.state);
  const choices = [['', 'All'], ...states.map((state) => [state, capitalize(state), app.counts[state]])];
  return renderTabs('state', 'State', choices, { task: '', attempt: '' });
}

/**
 * @param {{app: object, page: object, selectedTask?: object, permissions: object}} data
 * @param {Record<string, string>} query
 */
export function renderTasksCard({ app, page, selectedTask, permissions }, query) {
  const { tasks } = page;
  const hasMultipleTasks = sumCounts(app.counts) > 1;
  const showAllLink = h('a', { href: location.pathname }, 'Show all tasks');
  const renderTaskLink = ({ index }) =>
    h(
      'a',
      { href: buildPageURL({ task: index, attempt: '' }), title: 'Show its output', 'data-scroll-to': 'output' },
      formatTaskName(app, index),
    );
  const hasOwnCommands = !app.job.command?.length && !app.job.script && tasks.some((task) => task.command);
  const isCancellable = (task) => permissions.manage && hasIndependentTasks(app) && !hasEnded(task.state);
  return renderCardWithControls(
    'Tasks and timeline',
    [
      query.retried && h('span.muted', 'Only the retried tasks. ', showAllLink),
      hasMultipleTasks && !query.retried && renderStateTabs(app, query),
    ],
    tasks.length === 0
      ? renderEmptyState(query.state ? `No ${query.state} task is left here` : 'No task matches', showAllLink)
      : renderTable(
          tasks,
          (task) => task.index,
          [
            ['Task', renderTaskLink],
            ['State', (task) => renderBadge(task.state), 'unlabelled'],
            hasOwnCommands && ['Command', (task) => h('code', renderTruncated(task.command))],
            ['Node', (task) => renderNodeLink(task.node), 'plain'],
            tasks.some((task) => task.attempts > 1) && ['Attempts', (task) => task.attempts, 'number'],
            ['Result', renderResult],
            ['Ran for', (task) => formatElapsed(task.started, task.ended), 'number'],
            tasks.some((task) => task.cpu_seconds) && ['CPU time', renderCPUTime, 'number'],
            tasks.some((task) => task.peak_mem_mib) && ['Peak memory', renderPeakMemory, 'number'],
            buildTimelineColumn(app),
            tasks.some(isCancellable) &&
              buildActionColumn((task) => isCancellable(task) && renderCancelTaskButton(app, task.index)),
          ],
          (task) => hasMultipleTasks && task.index === selectedTask?.index && 'selected',
        ),
    renderPager('from', page.next, formatCount(sumCounts(app.counts), 'task')),
  );
}
