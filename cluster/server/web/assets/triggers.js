// The trigger list page and the trigger detail page.
import { renderActionButton } from './actions.js';
import { encodePath, postJSON } from './api.js';
import { h } from './dom.js';
import { formatDateTime, formatDateTimeInZone, formatElapsed, localizeTimes } from './format.js';
import { renderJobSettings } from './job-settings.js';
import {
  formatTriggerReference,
  renderAge,
  renderBadge,
  renderCard,
  renderTruncated,
  renderCommand,
  renderEmptyState,
  renderProperties,
  renderHeading,
  renderJobLink,
  renderNoMatch,
  renderNodeLink,
  renderMessage,
  renderQueueLink,
  renderSearchBox,
  renderTriggerLink,
  renderTimestamp,
} from './components.js';
import { buildPageURL, currentUser } from './navigation.js';
import { buildActionColumn, renderPager, renderTable } from './tables.js';

const defaultRunCount = 25;

function getTriggerState(trigger) {
  if (trigger.problem) return 'failed';
  if (trigger.paused) return 'paused';
  if (trigger.suspended) return 'suspended';
  return trigger.next || trigger.open ? 'active' : 'finished';
}

const renderPauseButton = ({ name, owner, paused }) =>
  renderActionButton({
    key: 'pause',
    label: paused ? 'Resume' : 'Pause',
    async execute() {
      const id = formatTriggerReference(name, owner);
      await postJSON(paused ? encodePath`/v1/triggers/${id}/resume` : encodePath`/v1/triggers/${id}/pause`);
      return paused
        ? `${name} fires again from its next due time.`
        : `${name} skips its due times until it is resumed.`;
    },
  });

/**
 * Returns the schedule of trigger, with the zone also where it is the default.
 * @param {object} trigger
 * @returns {string}
 */
const formatSchedule = ({ schedule, cron, tz }) => (cron && !tz ? `${schedule} (UTC)` : localizeTimes(schedule));

/**
 * Renders a due time in the browser's zone, and in the zone of the trigger's cron expression if that differs.
 * @param {object} trigger
 * @param {string} time
 */
function renderDueTime({ cron, tz }, time) {
  const scheduleTime = cron && formatDateTimeInZone(time, tz || 'UTC');
  return h('span', renderTimestamp(time), scheduleTime !== formatDateTime(time) && h('p.note', scheduleTime));
}

function renderRunMarker(run) {
  const label = `${formatDateTime(run.due)}: ${run.outcome}${run.reason ? `, ${run.reason}` : ''}`;
  return h(run.app ? 'a.run' : 'span.run', {
    'data-state': run.outcome,
    title: label,
    'aria-label': label,
    role: !run.app && 'img',
    href: (run.app && encodePath`/jobs/${run.app}`) || null,
  });
}

export const triggersPage = {
  load: ({ get, query: { search, owner, after } }) =>
    get('/v1/triggers', { search, owner_search: owner, after, limit: 50 }),

  view(page, { query }) {
    if (page.triggers.length === 0 && Object.keys(query).length === 0) {
      return [
        renderHeading('Triggers'),
        h(
          'section.card',
          renderEmptyState(
            currentUser.admin ? 'There is no trigger yet' : 'You have no trigger yet',
            h('p', 'A trigger runs a job on a schedule, once for each due time. Make one, or bring over a crontab:'),
            renderCommand(
              "heddle trigger create nightly --cron '0 2 * * *' -- ./backup.sh\nheddle trigger import my.crontab --anywhere",
            ),
          ),
        ),
      ];
    }
    return [
      renderHeading('Triggers'),
      h(
        'div.filters',
        renderSearchBox('search', 'Search by name'),
        currentUser.admin && renderSearchBox('owner', 'Owner'),
      ),
      h(
        'section.card',
        page.triggers.length === 0
          ? renderNoMatch('triggers')
          : renderTable(page.triggers, (row) => `${row.owner}/${row.name}`, [
              ['Trigger', (row) => renderTriggerLink(row.name, row.owner)],
              ['State', (row) => renderBadge(getTriggerState(row)), 'unlabelled'],
              ['Schedule', (row) => h('code', formatSchedule(row)), 'wrapped'],
              ['Owner', (row) => renderTruncated(row.owner), 'short'],
              ['Recent runs', (row) => row.recent.length > 0 && h('span.runs', row.recent.map(renderRunMarker))],
              ['Last success', (row) => renderAge(row.last_success), 'number'],
              ['Next', (row) => renderAge(row.next), 'number strong'],
              ['At', (row) => renderTimestamp(row.next), 'muted wrapped'],
              buildActionColumn(renderPauseButton),
            ]),
        renderPager('after', page.next),
      ),
    ];
  },
};

const formatRunNotes = (run) =>
  [
    run.manual && 'fired by hand',
    run.late && 'late',
    run.released_by?.length && `given back by ${run.released_by.join(', ')}`,
    run.reason && localizeTimes(run.reason),
  ]
    .filter(Boolean)
    .join('; ');

export const triggerPage = {
  load: ({ get, item, query }) =>
    Promise.all([
      get(encodePath`/v1/triggers/${item}`),
      get(encodePath`/pages/triggers/${item}`),
      get(encodePath`/v1/triggers/${item}/history`, { last: query.more ? 1000 : defaultRunCount }),
    ]),

  view: ([trigger, dueTimes, runs], { query }) => [
    renderHeading(trigger.name, renderBadge(getTriggerState(trigger)), h('span.last', renderPauseButton(trigger))),
    trigger.problem && h('p.callout', { 'data-state': 'failed' }, h('span', renderMessage(trigger.problem))),
    h(
      'div.columns',
      renderCard(
        'Schedule',
        renderProperties({
          Fires: h('code', formatSchedule(trigger)),
          Where: trigger.every_node && 'on every node',
          Owner: trigger.owner,
          Queue: renderQueueLink(trigger.job.queue),
          'If a run overlaps': trigger.overlap,
          'If times are missed': trigger.misfire,
          Deadline: trigger.deadline,
          'Late after': trigger.late_after,
          Set: trigger.set,
          'Last success': renderAge(trigger.last_success),
        }),
      ),
      renderCard(
        'Next times',
        dueTimes.length
          ? h(
              'ol.events.times',
              dueTimes.map((time) => h('li', { key: time }, renderAge(time), renderDueTime(trigger, time))),
            )
          : renderEmptyState(trigger.paused ? 'None while it is paused' : 'No due time is left'),
      ),
      renderCard('Its job', renderJobSettings({ job: trigger.job })),
    ),
    renderCard(
      'Recent runs',
      runs.length === 0
        ? renderEmptyState(
            'It has not fired yet',
            h('p', 'To try it now:'),
            renderCommand(`heddle trigger fire ${formatTriggerReference(trigger.name, trigger.owner)}`),
          )
        : renderTable(runs.toReversed(), (run) => `${run.due} ${run.node}`, [
            ['Due', (run) => [renderTimestamp(run.due), run.through && [' to ', renderTimestamp(run.through)]]],
            ['Outcome', (run) => renderBadge(run.outcome), 'unlabelled'],
            ['Job', (run) => renderJobLink(run.app)],
            ['Node', (run) => renderNodeLink(run.node), 'plain'],
            ['Delay', (run) => run.started && formatElapsed(run.due, run.started), 'number'],
            ['Ran for', (run) => formatElapsed(run.started, run.ended), 'number'],
            ['Notes', formatRunNotes, 'wide muted'],
          ]),
      !query.more &&
        runs.length === defaultRunCount &&
        h('p.pager', h('span'), h('a.button', { href: buildPageURL({ more: 1 }) }, 'Show more')),
    ),
  ],
};
