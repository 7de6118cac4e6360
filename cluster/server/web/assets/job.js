// The job detail page: its summary, pending reasons and the cards of its tasks, output and settings.
import { encodePath } from './api.js';
import {
  hasEnded,
  renderAge,
  renderBadge,
  renderCard,
  renderEmptyState,
  renderEventList,
  renderHeading,
  renderMessage,
  renderNodeLink,
  renderQueueLink,
  renderTaskProgress,
} from './components.js';
import { h } from './dom.js';
import { formatCount, formatElapsed, formatResources, formatRunTime } from './format.js';
import { renderCancelButton, renderHoldButton, renderRetryButton, renderTimeLimitButton } from './job-actions.js';
import { renderMasterCard } from './job-master.js';
import { renderOutputCard } from './job-output.js';
import { renderJobSettings } from './job-settings.js';
import { renderTasksCard } from './job-tasks.js';
import { renderWaitReason } from './jobs.js';

const taskPageSize = 12;

/**
 * Returns the task whose output the page shows. Unless the URL names one, it is the first task in the table or, in the
 * unfiltered table of a failed job, the first failed task.
 * @param {import('./app.js').PageContext} context
 * @param {object} app
 * @param {Promise<object>} pagePromise The tasks in the table.
 * @returns {Promise<object | undefined>}
 */
async function loadSelectedTask({ get, query }, app, pagePromise) {
  const findTask = async (filter) =>
    (await get(encodePath`/v1/apps/${app.id}/tasks`, { ...filter, limit: 1 })).tasks[0];
  if (query.task) {
    const task = /^\d{1,9}$/.test(query.task) ? await findTask({ from: query.task }) : undefined;
    return task?.index === Number(query.task) ? task : undefined;
  }
  const isFiltered = query.state || query.retried;
  if (!isFiltered && app.state === 'failed' && app.counts.failed > 0) return findTask({ state: 'failed' });
  return (await pagePromise).tasks[0];
}

export const jobPage = {
  async load(context) {
    const { get, item, query } = context;
    const app = await get(encodePath`/v1/apps/${item}`);
    const taskFilter = { state: query.state, tasks: query.retried, from: query.from, limit: taskPageSize };
    const pagePromise = get(encodePath`/v1/apps/${item}/tasks`, taskFilter);
    const isWaiting = !hasEnded(app.state) && (app.state === 'pending' || app.counts.pending > 0);
    // A task that waits for its image counts as running.
    const mayPullImage = !hasEnded(app.state) && Boolean(app.job.image || app.worker_images);
    const [page, selectedTask, permissions, events, explanation] = await Promise.all([
      pagePromise,
      loadSelectedTask(context, app, pagePromise),
      get(encodePath`/pages/jobs/${item}`),
      get('/v1/events', { app: item, last: 12 }),
      (isWaiting || mayPullImage) && get(encodePath`/v1/apps/${item}/why`, { reasons_only: !isWaiting }),
    ]);
    return { app, page, selectedTask, permissions, events, explanation };
  },

  view(data, { query }) {
    const { app, permissions, events, explanation } = data;
    return [
      renderHeading(
        app.name || app.id,
        renderBadge(app.state),
        renderWaitReason(app),
        h('span.muted', app.id),
        permissions.manage && renderJobButtons(app),
      ),
      explanation && renderPendingReasons(app, explanation),
      hasEnded(app.state) &&
        app.message &&
        h('p.callout', { 'data-state': app.state }, h('span', renderMessage(app.message))),
      renderSummary(app),
      app.master && renderMasterCard(app),
      renderTasksCard(data, query),
      renderOutputCard(data, query),
      h(
        'div.columns',
        renderCard('Settings', renderJobSettings(app)),
        renderCard(
          'Latest events',
          events.length
            ? renderEventList(events, (event) => renderNodeLink(event.node))
            : renderEmptyState(permissions.read ? 'None is on record' : 'Only its owner and admins see these'),
        ),
      ),
    ];
  },
};

/** @param {object} app */
function renderJobButtons(app) {
  const { counts } = app;
  const isLive = !hasEnded(app.state);
  const isRetryable = isLive ? !app.master && counts.failed + counts.cancelled > 0 : app.state !== 'succeeded';
  return h(
    'span.last.buttons',
    isRetryable && renderRetryButton(app),
    isLive && (app.held || counts.pending > 0) && renderHoldButton(app),
    isLive && !app.master && renderTimeLimitButton(app),
    isLive && renderCancelButton(app),
  );
}

/** @param {object} app */
const renderSummary = (app) =>
  h(
    'section.card.summary',
    [
      ['User', app.user],
      ['Queue', renderQueueLink(app.queue)],
      ['Submitted', renderAge(app.submitted)],
      ['Waited', formatElapsed(app.submitted, app.started ?? app.ended)],
      ['Ran for', formatRunTime(app) || '–'],
      ['Allocated', formatResources(app.used) || '–'],
      ['Tasks done', renderTaskProgress(app.counts)],
    ].map(([name, value]) => h('div', h('h2', name), h('p', value))),
  );

function renderPendingReasons(app, explanation) {
  return (
    explanation.reasons.length > 0 &&
    h(
      'section.callout',
      { id: 'why', 'data-state': 'pending' },
      h(
        'h2',
        app.state === 'pending' || explanation.reasons.some(({ code }) => code === 'image')
          ? 'Why it waits'
          : `Why ${formatCount(app.counts.pending, 'task')} ${app.counts.pending === 1 ? 'waits' : 'wait'}`,
      ),
      explanation.reasons.map((reason) => h('p', renderMessage(reason.message))),
      explanation.estimated_start && h('p.muted', 'Expected to start ', renderAge(explanation.estimated_start), '.'),
    )
  );
}
