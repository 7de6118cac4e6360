// Components that several pages share.
import { encodePath, appendQuery } from './api.js';
import { h } from './dom.js';
import {
  formatAmount,
  capitalize,
  formatDateTime,
  formatNumber,
  formatPercent,
  formatRelativeTime,
  getResourceLabel,
  formatCode,
  formatZonedDateTime,
  localizeTimes,
} from './format.js';
import { applyFilter, getQuery } from './navigation.js';

export const jobStates = ['pending', 'running', 'succeeded', 'failed', 'cancelled'];
export const sumCounts = (counts) => Object.values(counts).reduce((sum, value) => sum + value, 0);
export const hasEnded = (state) => state !== 'pending' && state !== 'running';

export const renderBadge = (state) => h('span.badge', { 'data-state': state }, state);
export const renderHeading = (title, ...extras) => h('div.heading', h('h1', title), extras);
export const renderCard = (title, ...content) =>
  h('section.card', { key: title }, h('div.card-head', h('h2', title)), content);
export const renderCardWithControls = (title, controls, ...content) =>
  h('section.card', { key: title }, h('div.card-head', h('h2', title), controls), content);
export const renderCommand = (text) => h('pre.command', text);
export const renderEmptyState = (title, ...advice) => h('div.empty', h('p.lead', title), advice);
export const renderNoMatch = (itemName) =>
  renderEmptyState(`No ${itemName} match`, h('a', { href: location.pathname }, 'Clear the filters'));

export const renderJobLink = (id) => id && h('a', { href: encodePath`/jobs/${id}` }, id);
export const renderNodeLink = (name) => name && h('a.name', { href: encodePath`/nodes/${name}`, title: name }, name);

/**
 * @param {string} name
 * @param {string} owner
 * @returns {string} OWNER/NAME. A bare name could select another trigger, in a shared URL or after a deletion.
 */
export const formatTriggerReference = (name, owner) => `${owner}/${name}`;

export const renderTriggerLink = (name, owner) =>
  name && h('a.name', { href: encodePath`/triggers/${formatTriggerReference(name, owner)}`, title: name }, name);
export const formatQueueName = (queue) => queue.replace(/^root\./, '');
export const renderQueueLink = (queue) =>
  queue && h('a.name', { href: appendQuery('/jobs', { queue }), title: queue }, formatQueueName(queue));

/**
 * Renders a URL that a user's program has supplied. Only an HTTP or HTTPS URL becomes a link.
 * @param {string} url
 */
export const renderExternalLink = (url) =>
  /^https?:\/\//i.test(url) && URL.canParse(url)
    ? h('a', { href: url, target: '_blank', rel: 'noopener noreferrer' }, url)
    : url;

export const renderAge = (time) =>
  time && h('time', { datetime: time, title: formatZonedDateTime(time) }, formatRelativeTime(time));
export const renderTimestamp = (time) =>
  time && h('time', { datetime: time, title: formatZonedDateTime(time) }, formatDateTime(time));
export const renderTruncated = (text) => text && h('span.clipped', { title: text }, text);

// renderMessage renders a server message as a sentence, with commands as code and job IDs as links.
export const renderMessage = (message) =>
  capitalize(localizeTimes(message))
    .split(/(`[^`]+`|\bapp-\d+\b)/i)
    .map((part, i) => {
      if (i % 2 === 0) return part;
      return part.startsWith('`') ? h('code', part.slice(1, -1)) : renderJobLink(part.toLowerCase());
    });

// renderProperties renders the entries of values that are not empty as a definition list.
export const renderProperties = (values) =>
  h(
    'dl.facts',
    Object.entries(values)
      .filter(([, value]) => value)
      .map(([name, value]) => [h('dt', { key: name }, name), h('dd', { key: name }, value)]),
  );

/**
 * @param {string} name The query parameter.
 * @param {string} label
 * @param {object} [resetQuery] Other parameters to set with each change.
 */
export function renderSearchBox(name, label, resetQuery) {
  const handleInput = (event) => {
    const { target } = event;
    clearTimeout(target.debounceTimer);
    const applyText = () => target.isConnected && applyFilter({ ...resetQuery, [name]: target.value.trim() });
    target.debounceTimer = setTimeout(applyText, 150);
  };
  return h('input', {
    key: name,
    type: 'search',
    name,
    placeholder: label,
    'aria-label': label,
    maxlength: 200,
    value: getQuery()[name] ?? '',
    oninput: handleInput,
  });
}

// renderMenu and renderTabs select the query parameter name from [value, label] choices. The first choice is the
// default.
export function renderMenu(name, label, choices) {
  return h(
    'select',
    {
      key: name,
      'aria-label': label,
      value: getQuery()[name] ?? choices[0][0],
      onchange: (event) => applyFilter({ [name]: event.target.value }),
    },
    choices.map(([value, text]) => h('option', { value }, text)),
  );
}

/** @param {string[]} partitions The names, of which the first is the empty one of the default partition. */
export const renderPartitionMenu = (partitions) =>
  partitions.length > 1 &&
  renderMenu(
    'partition',
    'Partition',
    partitions.map((name) => [name, `Partition ${name || 'default'}`]),
  );

export function renderTabs(name, label, choices, resetQuery) {
  const selectedValue = choices.some(([value]) => value === getQuery()[name]) ? getQuery()[name] : choices[0][0];
  return h(
    'div.tabs',
    { key: name, role: 'group', 'aria-label': label },
    choices.map(([value, text, count]) =>
      h(
        'button',
        {
          key: value,
          'aria-pressed': String(value === selectedValue),
          onclick: () => applyFilter({ ...resetQuery, [name]: value }),
        },
        text,
        count !== undefined && h('span.count', formatNumber(count)),
      ),
    ),
  );
}

export const renderMeter = (usage, capacity) =>
  h('span.meter', { 'aria-hidden': 'true' }, h('i', { style: { width: formatPercent(usage, capacity) } }));

export const renderResourceTile = (key, usage, capacity) =>
  h(
    'section.card.tile',
    { key },
    h('h2', getResourceLabel(key)),
    h('p.figure', formatAmount(key, usage[key]), h('span', ` of ${formatAmount(key, capacity[key])}`)),
    renderMeter(usage[key], capacity[key]),
  );

// renderProgress renders a stacked bar of task counts by state.
function renderProgress(counts) {
  const order = ['succeeded', 'failed', 'cancelled', 'running', 'pending'].filter((state) => counts[state]);
  const label = order.map((state) => `${formatNumber(counts[state])} ${state}`).join(', ');
  return h(
    'span.meter',
    { role: 'img', 'aria-label': label, title: label },
    order.map((state) =>
      h('i', { key: state, 'data-state': state, style: { 'flex-grow': counts[state] / sumCounts(counts) } }),
    ),
  );
}

/** @param {Record<string, number>} counts A job's task counts by state. */
export const renderTaskProgress = (counts) =>
  h('span.gauge', renderProgress(counts), `${formatNumber(counts.succeeded)} / ${formatNumber(sumCounts(counts))}`);

// The message of a submitted event is the job's name.
const formatEventMessage = ({ kind, message = '' }) => (kind === 'submitted' ? message : localizeTimes(message));

// renderEventList renders events, newest first.
export function renderEventList(events, renderSubject) {
  return h(
    'ol.events',
    events
      .toReversed()
      .map((event) =>
        h(
          'li',
          { key: event.sequence },
          renderAge(event.time),
          h('b', formatCode(event.kind)),
          h('span', renderSubject(event)),
          h('span.muted', formatEventMessage(event), event.by && ` (by ${event.by})`),
        ),
      ),
  );
}

export const renderNoNodes = () =>
  renderEmptyState(
    'No node has joined yet',
    h('p', 'Jobs wait until one does. As an admin, make a join token, and start an agent with it on each machine:'),
    renderCommand('heddle node token --out token.txt\nheddle agent --join @token.txt'),
  );

export const renderNoJobs = () =>
  renderEmptyState(
    'No job has run yet',
    h('p', 'Run one from a terminal, and it shows up here at once:'),
    renderCommand(
      "heddle run -- echo hello\nheddle submit --name count --tasks 20 -- sh -c 'echo $HEDDLE_TASK_INDEX; sleep 30'",
    ),
  );
