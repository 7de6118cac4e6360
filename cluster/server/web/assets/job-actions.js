// The buttons that change a job or one of its tasks.
import { renderActionButton } from './actions.js';
import { appendQuery, encodePath, getJSON, postJSON, putJSON } from './api.js';
import { hasEnded, sumCounts } from './components.js';
import { h } from './dom.js';
import { formatIndexList } from './format.js';
import { replaceQuery } from './navigation.js';

// maxListedRetries bounds the indices of each state that the URL lists after a retry.
const maxListedRetries = 200;

/**
 * Returns whether the tasks of job can be cancelled and retried separately.
 * @param {object} job
 * @returns {boolean}
 */
export const hasIndependentTasks = (job) => !job.gang && !job.master && sumCounts(job.counts) > 1;

/**
 * @param {string} subject The job or task.
 * @param {string} state Its state after the request.
 * @returns {string}
 */
function describeCancellation(subject, state) {
  if (state === 'cancelled') return `${subject} is cancelled.`;
  return hasEnded(state)
    ? `${subject} had already ${state}, so it was not cancelled.`
    : `${subject} is being cancelled.`;
}

/** @param {object} job */
export const renderCancelButton = ({ id, name }) =>
  renderActionButton({
    label: 'Cancel',
    execute: async () => describeCancellation(id, (await postJSON(encodePath`/v1/apps/${id}/cancel`)).state),
    confirmation: {
      title: `Cancel ${id}?`,
      confirmLabel: 'Cancel the job',
      content: h('p', 'The running tasks of ', h('b', name || id), ' will be stopped, and the others will not start.'),
    },
  });

/**
 * @param {object} job
 * @param {number} index
 */
export const renderCancelTaskButton = ({ id }, index) =>
  renderActionButton({
    label: 'Cancel task',
    async execute() {
      await postJSON(appendQuery(encodePath`/v1/apps/${id}/tasks/cancel`, { tasks: index }));
      const { tasks } = await getJSON(encodePath`/v1/apps/${id}/tasks`, { from: index, limit: 1 });
      return describeCancellation(`Task ${index} of ${id}`, tasks[0].state);
    },
    confirmation: {
      title: `Cancel task ${index} of ${id}?`,
      confirmLabel: 'Cancel the task',
      content: h('p', 'It will be stopped, or will not start. The other tasks continue.'),
    },
  });

/**
 * Returns the query of the job's page that shows the tasks which a retry would now run.
 * @param {object} job
 * @returns {Promise<object>}
 */
async function buildRetriedTasksQuery(job) {
  if (!hasIndependentTasks(job)) return {};
  const listTasks = (state) => getJSON(encodePath`/v1/apps/${job.id}/tasks`, { state, limit: maxListedRetries });
  const pages = await Promise.all(['failed', 'cancelled'].map(listTasks));
  const indices = pages.flatMap((page) => page.tasks.map((task) => task.index)).sort((a, b) => a - b);
  return pages.some((page) => page.next) ? { from: indices[0] } : { retried: formatIndexList(indices) };
}

/** @param {object} job */
export const renderRetryButton = (job) =>
  renderActionButton({
    label: 'Retry',
    async execute() {
      const isOnJobPage = () => location.pathname === encodePath`/jobs/${job.id}`;
      const query = isOnJobPage() ? await buildRetriedTasksQuery(job) : {};
      await postJSON(encodePath`/v1/apps/${job.id}/retry`);
      if (isOnJobPage()) replaceQuery(query);
      return `${job.id} is being retried.`;
    },
    confirmation: {
      title: `Retry ${job.id}?`,
      confirmLabel: 'Run them again',
      content: h('p', 'The tasks of ', h('b', job.name || job.id), ' that failed or were cancelled will run again.'),
    },
  });

/** @param {object} job */
export const renderHoldButton = ({ id, name, held }) =>
  renderActionButton(
    held
      ? {
          key: 'hold',
          label: 'Release',
          execute: () => postJSON(encodePath`/v1/apps/${id}/release`).then(() => `${id} is released.`),
          confirmation: {
            title: `Release ${id}?`,
            confirmLabel: 'Release the job',
            content: h('p', 'The pending tasks of ', h('b', name || id), ' may then start.'),
          },
        }
      : {
          key: 'hold',
          label: 'Hold',
          execute: () => postJSON(encodePath`/v1/apps/${id}/hold`).then(() => `${id} is held.`),
          confirmation: {
            title: `Hold ${id}?`,
            confirmLabel: 'Hold the job',
            content: h(
              'p',
              h('b', name || id),
              ' will start no tasks until it is released. Its running tasks continue.',
            ),
          },
        },
  );

/** @param {object} job */
export const renderTimeLimitButton = ({ id, job: { timeout: currentTimeout } }) =>
  renderActionButton({
    label: 'Time limit',
    async execute({ timeout }) {
      await putJSON(encodePath`/v1/apps/${id}/timeout`, { timeout });
      return `The time limit of ${id} is now ${timeout}.`;
    },
    confirmation: {
      title: `Change the time limit of ${id}`,
      confirmLabel: 'Set the limit',
      content: [
        h('p', 'It counts from the start of each task. A task that has already run longer is stopped.'),
        h(
          'label.field',
          'Time limit, such as 90m, 2d or never',
          h('input', { name: 'timeout', required: true, autofocus: true, value: currentTimeout ?? 'never' }),
        ),
      ],
    },
  });
