// The job list page.
import { APIError, encodePath } from './api.js';
import {
  hasEnded,
  jobStates,
  renderAge,
  renderBadge,
  renderHeading,
  renderJobLink,
  renderNoJobs,
  renderNoMatch,
  renderQueueLink,
  renderSearchBox,
  renderTabs,
  renderTaskProgress,
  renderTruncated,
  sumCounts,
} from './components.js';
import { h } from './dom.js';
import { capitalize, formatResources, formatRunTime } from './format.js';
import { renderCancelButton, renderRetryButton } from './job-actions.js';
import { applyFilter, buildPageURL, currentUser, firstPageQuery } from './navigation.js';
import { buildActionColumn, renderPager, renderTable } from './tables.js';

const [pageSize, maxRequestsPerPage] = [50, 10];

const waitReasonLabels = {
  held: 'held',
  begin: 'before its begin time',
  budget: 'budget spent',
  gpu_budget: 'GPU budget spent',
};

export function renderWaitReason({ held, wait_reason: reason }) {
  const label = waitReasonLabels[held ? 'held' : reason];
  return label && h('span.note.wait-reason', ` ${label}`);
}

function renderRowAction(job) {
  if ((!currentUser.admin && currentUser.user !== job.user) || job.state === 'succeeded') return null;
  return hasEnded(job.state) ? renderRetryButton(job) : renderCancelButton(job);
}

// findJobByID returns the job whose ID equals the search text, as a list of zero or one.
async function findJobByID({ get, query }) {
  if (!/^app-\d+$/i.test(query.search ?? '') || query.before) return [];
  try {
    return [await get(encodePath`/v1/apps/${query.search.toLowerCase()}`)];
  } catch (error) {
    if (error instanceof APIError && error.status < 500) return [];
    throw error;
  }
}

/**
 * Returns one page of the jobs that match the filters. With a node filter, a response before the last may be empty.
 * @param {import('./app.js').PageContext} context
 * @returns {Promise<{apps: object[], next: string}>}
 */
async function loadJobPage({ get, query }) {
  const { state, search, node, user, queue } = query;
  const filter = { all: true, state, search, node, queue_search: queue, [query.exact ? 'user' : 'user_search']: user };
  const page = { apps: [], next: query.before };
  for (let requestCount = 0; requestCount < maxRequestsPerPage; requestCount++) {
    const { apps, next } = await get('/v1/apps', { ...filter, before: page.next, limit: pageSize });
    Object.assign(page, { apps: [...page.apps, ...(apps ?? [])], next });
    if (!next || page.apps.length >= pageSize) break;
  }
  return page;
}

/** @param {object} job */
const renderUserLink = ({ user }) =>
  h('a.plain.name', { href: buildPageURL({ ...firstPageQuery, user, exact: 1 }), title: user }, user);

export const jobsPage = {
  async load(context) {
    const [totals, page, idMatches] = await Promise.all([
      context.get('/pages/jobs'),
      loadJobPage(context),
      findJobByID(context),
    ]);
    return {
      totals,
      next: page.next,
      matchingJobs: [...idMatches, ...page.apps.filter((job) => job.id !== idMatches[0]?.id)],
    };
  },

  view({ totals, next, matchingJobs }, { query }) {
    if (sumCounts(totals) === 0) return [renderHeading('Jobs'), h('section.card', renderNoJobs())];
    // The totals cover the whole cluster, so hide the tab counts when the list is filtered.
    const getTabCount = (value) => (query.search || query.user || query.queue || query.node ? undefined : value);
    const isOwnFilter = Boolean(query.exact) && query.user === currentUser.user;
    return [
      renderHeading('Jobs'),
      h(
        'div.filters',
        renderSearchBox('search', 'Search by name or id'),
        renderSearchBox('user', 'User', { exact: '' }),
        renderSearchBox('queue', 'Queue'),
        renderSearchBox('node', 'Node'),
        h(
          'button',
          {
            'aria-pressed': String(isOwnFilter),
            onclick: () => applyFilter(isOwnFilter ? { user: '', exact: '' } : { user: currentUser.user, exact: 1 }),
          },
          'Mine',
        ),
        renderTabs('state', 'State', [
          ['', 'All'],
          ...jobStates.map((state) => [state, capitalize(state), getTabCount(totals[state])]),
        ]),
      ),
      h(
        'section.card',
        matchingJobs.length === 0
          ? renderNoMatch('jobs')
          : renderTable(matchingJobs, (job) => job.id, [
              ['Job', (job) => renderJobLink(job.id)],
              ['Name', (job) => renderTruncated(job.name), 'strong unlabelled'],
              ['State', (job) => [renderBadge(job.state), renderWaitReason(job)], 'unlabelled'],
              ['Tasks done', (job) => renderTaskProgress(job.counts), 'unlabelled'],
              ['User', renderUserLink, 'short'],
              ['Queue', (job) => renderQueueLink(job.queue), 'plain short'],
              ['Allocated', (job) => formatResources(job.used), 'muted wrapped'],
              ['Submitted', (job) => renderAge(job.submitted), 'number'],
              ['Ran for', formatRunTime, 'number'],
              buildActionColumn(renderRowAction),
            ]),
        renderPager('before', next),
      ),
    ];
  },
};
