// The card of the job page that shows one attempt of the selected task, with its output.
import { appendQuery, encodePath } from './api.js';
import {
  hasEnded,
  renderCardWithControls,
  renderEmptyState,
  renderMenu,
  renderMessage,
  renderProperties,
  sumCounts,
} from './components.js';
import { h } from './dom.js';
import { formatResources } from './format.js';
import { listAttempts, renderCPUTime, renderPeakMemory } from './job-tasks.js';
import './log.js';
import { applyFilter } from './navigation.js';

/**
 * @param {object} app
 * @param {object} [task]
 * @param {Record<string, string>} query
 */
const renderTaskSelector = (app, task, query) =>
  h(
    'label',
    'Task ',
    h('input', {
      type: 'number',
      min: 0,
      max: app.array ? undefined : sumCounts(app.counts) - 1,
      value: task?.index ?? query.task,
      onchange: ({ target }) =>
        target.reportValidity() && applyFilter({ task: target.value, attempt: '', from: query.from }),
    }),
  );

/**
 * @param {object} app
 * @param {object} task
 * @param {object} attempt
 */
const renderDownloadLink = (app, task, { attempt }) =>
  h(
    'a.button',
    {
      download: `${app.id}-${task.index}.log`,
      href: appendQuery(encodePath`/v1/apps/${app.id}/logs`, { task: task.index, attempt }),
    },
    'Download',
  );

/**
 * @param {object} task
 * @param {object} [attempt]
 */
const renderAttemptDetails = (task, attempt) =>
  renderProperties({
    Command: task.command && h('code', task.command),
    Requested: formatResources((attempt ?? task).resources),
    'CPU time': attempt && renderCPUTime(attempt),
    'Peak memory': attempt && renderPeakMemory(attempt),
    Message: attempt?.message && renderMessage(attempt.message),
  });

/**
 * @param {object} [task]
 * @param {Record<string, string>} query
 * @returns {string}
 */
function describeMissingOutput(task, query) {
  if (!task) return query.task ? `This job has no task ${query.task}` : 'No task is selected';
  return hasEnded(task.state) ? 'This task never started' : 'Output appears here once the task starts';
}

/**
 * @param {{app: object, selectedTask?: object, permissions: object}} data
 * @param {Record<string, string>} query
 */
export function renderOutputCard({ app, selectedTask: task, permissions }, query) {
  const attempts = listAttempts(task);
  const attempt = attempts.find((candidate) => String(candidate.attempt) === query.attempt) ?? attempts.at(-1);
  const controls = permissions.read && [
    sumCounts(app.counts) > 1 && renderTaskSelector(app, task, query),
    attempts.length > 1 &&
      renderMenu('attempt', 'Attempt', [
        ['', 'Latest attempt'],
        ...attempts.map(({ attempt, node }) => [String(attempt), `Attempt ${attempt} on ${node}`]),
      ]),
    attempt && renderDownloadLink(app, task, attempt),
  ];
  const renderLog = () =>
    attempt
      ? h('task-log', {
          key: attempt.container,
          role: 'log',
          'aria-live': 'off',
          'aria-label': 'Output',
          tabindex: 0,
          model: { job: app.id, ...attempt },
        })
      : renderEmptyState(describeMissingOutput(task, query));
  const content = permissions.read
    ? [task && renderAttemptDetails(task, attempt), renderLog()]
    : renderEmptyState(`Only ${app.user} and admins may read it`);
  return h('div', { key: 'output', id: 'output' }, renderCardWithControls('Output', controls, content));
}
