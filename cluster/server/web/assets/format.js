// Human-readable formatting of numbers, sizes and times.
import { getServerTime } from './api.js';

const numberFormats = [0, 1, 2, 3].map(
  (maximumFractionDigits) => new Intl.NumberFormat('en', { maximumFractionDigits }),
);
const compactFormat = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });

export const formatNumber = (value) => numberFormats[value < 1 ? 3 : value < 100 ? 1 : 0].format(value);
const exactFormat = new Intl.NumberFormat('en', { maximumSignificantDigits: 15 });

/**
 * Formats a configured or allocated amount without rounding.
 * @param {number} value
 * @returns {string}
 */
export const formatExactNumber = (value) => exactFormat.format(value);

/**
 * Formats a fraction as a percentage. A positive fraction is never rounded to zero.
 * @param {number} fraction
 * @returns {string}
 */
export const formatRatio = (fraction) =>
  fraction > 0 && fraction < 0.001 ? '<0.1%' : `${numberFormats[1].format(100 * fraction)}%`;

export const formatCompactNumber = (value) => (value < 10_000 ? formatNumber(value) : compactFormat.format(value));
export const formatCount = (value, noun) => `${formatExactNumber(value)} ${noun}${value === 1 ? '' : 's'}`;
export const formatPercent = (part, total) => `${total > 0 ? Math.min(100, Math.max(0, (100 * part) / total)) : 0}%`;
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const formatCode = (code) => code.replaceAll('_', ' ');

const memoryUnits = ['MiB', 'GiB', 'TiB', 'PiB'];

export function formatMemory(mib) {
  const unitIndex = Math.min(memoryUnits.length - 1, Math.floor(Math.log2(Math.max(1, mib)) / 10));
  return mib ? `${formatNumber(mib / 1024 ** unitIndex)} ${memoryUnits[unitIndex]}` : '0';
}

/**
 * Formats memory in the largest unit in which it is at least 1, and exact with three decimals.
 * @param {number} mib
 * @returns {string}
 */
function formatExactMemory(mib) {
  const unitIndex = memoryUnits.findLastIndex((_, i) => mib >= 1024 ** i && Number.isInteger((8 * mib) / 1024 ** i));
  return unitIndex < 0 ? '0' : `${formatExactNumber(mib / 1024 ** unitIndex)} ${memoryUnits[unitIndex]}`;
}

export const getResourceLabel = (key) => ({ cpu: 'Cores', mem_mib: 'Memory', mem: 'Memory', gpu: 'GPUs' })[key] ?? key;
export const formatAmount = (key, value = 0) => (key === 'mem_mib' ? formatMemory(value) : formatExactNumber(value));

/**
 * Is formatAmount without the rounding of memory.
 * @param {string} key
 * @param {number} [value]
 * @returns {string}
 */
export const formatExactAmount = (key, value = 0) =>
  key === 'mem_mib' ? formatExactMemory(value) : formatExactNumber(value);

// listNonZeroResources returns the keys of amounts whose value is positive.
export const listNonZeroResources = (amounts) => Object.keys(amounts).filter((key) => amounts[key] > 0);

export function formatResources(amounts = {}) {
  const formatResource = (key, value) =>
    ({ cpu: formatCount(value, 'core'), mem_mib: formatExactMemory(value), gpu: formatCount(value, 'GPU') })[key] ??
    `${formatExactNumber(value)} ${key}`;
  return listNonZeroResources(amounts)
    .map((key) => formatResource(key, amounts[key]))
    .join(' · ');
}

export function formatDuration(milliseconds) {
  const seconds = Math.max(0, milliseconds) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 10) return `${Math.floor(seconds * 10) / 10}s`;
  const parts = [
    [seconds / 86400, 'd'],
    [(seconds / 3600) % 24, 'h'],
    [(seconds / 60) % 60, 'm'],
    [seconds % 60, 's'],
  ];
  const firstIndex = parts.findIndex(([value]) => value >= 1);
  return parts
    .slice(firstIndex, firstIndex + 2)
    .filter(([value]) => value >= 1)
    .map(([value, unit]) => Math.floor(value) + unit)
    .join(' ');
}

// formatElapsed formats the time from start to end, or to now if end is unset.
export const formatElapsed = (start, end) =>
  start && formatDuration((end ? Date.parse(end) : getServerTime()) - Date.parse(start));

/**
 * Formats how long at least one of a job's tasks has run, which excludes a wait before a retry.
 * @param {object} job
 * @returns {?string}
 */
export function formatRunTime({ started, ended, idle_since: idleSince, idle_seconds: idleSeconds = 0 }) {
  const end = idleSince ?? ended;
  return (
    started && formatDuration((end ? Date.parse(end) : getServerTime()) - Date.parse(started) - 1000 * idleSeconds)
  );
}

export function formatRelativeTime(time) {
  const offsetMilliseconds = Math.trunc((new Date(time) - getServerTime()) / 1000) * 1000;
  if (offsetMilliseconds === 0) return 'now';
  return offsetMilliseconds > 0
    ? `in ${formatDuration(offsetMilliseconds)}`
    : `${formatDuration(-offsetMilliseconds)} ago`;
}

const createTimeFormatter = (options) => {
  const format = new Intl.DateTimeFormat('en-GB', { hourCycle: 'h23', ...options });
  return (time) => format.format(new Date(time));
};
export const formatTime = createTimeFormatter({ timeStyle: 'medium' });
export const formatShortTime = createTimeFormatter({ timeStyle: 'short' });
export const formatDay = createTimeFormatter({ day: 'numeric', month: 'short' });

const dateTimeOptions = {
  ...{ year: 'numeric', month: 'short', day: 'numeric' },
  ...{ hour: '2-digit', minute: '2-digit', second: '2-digit', timeZoneName: 'short' },
};
export const formatDateTime = createTimeFormatter(dateTimeOptions);
export const formatZonedDateTime = createTimeFormatter({ dateStyle: 'full', timeStyle: 'long' });

/**
 * @param {string} time
 * @param {string} timeZone
 * @returns {?string} The time in timeZone, or null if the browser does not know that zone.
 */
export function formatDateTimeInZone(time, timeZone) {
  try {
    return createTimeFormatter({ ...dateTimeOptions, timeZone })(time);
  } catch {
    return null;
  }
}

const timestampPattern = /(?<![^\s(])\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ(?=[.,;:)]*(?:\s|$))/g;

/**
 * Converts the UTC timestamps in a message of the server to the browser's time zone, except within a name or a path.
 * @param {string} message
 * @returns {string}
 */
export const localizeTimes = (message) =>
  message.replace(timestampPattern, (time) => (Date.parse(time) ? formatDateTime(time) : time));

/**
 * @param {number[]} indices Sorted task indices.
 * @returns {string} A list such as "3,5-7".
 */
export function formatIndexList(indices) {
  const ranges = [];
  for (const index of indices) {
    if (ranges.at(-1)?.last === index - 1) ranges.at(-1).last = index;
    else ranges.push({ first: index, last: index });
  }
  return ranges.map(({ first, last }) => (first === last ? first : `${first}-${last}`)).join(',');
}

// formatCommandLine joins argv with shell quoting.
export const formatCommandLine = (argv) =>
  argv.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(' ');
