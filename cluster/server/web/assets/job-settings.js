// The settings and measurements of a job, or of a trigger's job.
import { renderJobLink, renderProperties, renderTimestamp, renderTriggerLink } from './components.js';
import { h } from './dom.js';
import {
  formatCommandLine,
  formatDuration,
  formatMemory,
  formatNumber,
  formatRatio,
  formatResources,
} from './format.js';

/**
 * Returns the properties that compare the CPU time and peak memory of a job's ended attempts with their requests.
 * @param {object} [measured]
 * @returns {Record<string, string | false>}
 */
function describeMeasurements(measured) {
  if (!measured) return {};
  const { cpu_seconds: cpuSeconds, requested_cpu_seconds: requestedSeconds, peak_mem_mib: peakMiB } = measured;
  return {
    'CPU time':
      requestedSeconds > 0 &&
      `${formatDuration(1000 * cpuSeconds)}, ${formatRatio(cpuSeconds / requestedSeconds)} of the requested ` +
        formatDuration(1000 * requestedSeconds),
    'Peak memory':
      peakMiB > 0 &&
      formatMemory(peakMiB) +
        (measured.requested_mem_mib ? ` of the requested ${formatMemory(measured.requested_mem_mib)}` : '') +
        (measured.attempts > 1 ? `, in task ${measured.peak_mem_task}` : ''),
  };
}

/**
 * @param {object} mount
 * @returns {string} The mount in the syntax of --mount.
 */
const formatMount = ({ host_path: hostPath, path, read_only: isReadOnly }) =>
  [hostPath, path !== hostPath && path, isReadOnly && 'ro'].filter(Boolean).join(':');

export function renderJobSettings({ job: spec, ...app }) {
  const list = (values) => values?.join(', ');
  const pairs = (values) => list(values && Object.entries(values).map(([key, value]) => `${key}=${value}`));
  const links = (ids) => ids?.map((id) => [renderJobLink(id), ' ']);
  const { core_hours: cores = 0, gpu_hours: gpus = 0 } = app.usage ?? {};
  return renderProperties({
    Script: spec.script && h('code', spec.script),
    [spec.script ? 'Arguments' : 'Command']: spec.command && h('code', formatCommandLine(spec.command)),
    Image: spec.image && h('code', spec.image),
    'Pinned digest': app.id && spec.image && (app.image_digest ? h('code', app.image_digest) : 'not resolved yet'),
    "Workers' images": app.worker_images?.map(({ reference, digest }) =>
      h('p', h('code', reference), ' ', digest && h('code.muted', digest)),
    ),
    Mounts: list(spec.mounts?.map(formatMount)),
    Uploads: spec.uploads?.map((upload) => upload.name).join(', '),
    'Each task': (spec.exclusive ? 'a whole node with at least ' : '') + formatResources(spec.resources),
    Tasks: spec.tasks > 1 && formatNumber(spec.tasks),
    Indices: spec.array,
    'At most at once': spec.max_parallel,
    'At most per node': spec.max_per_node,
    Kind: spec.gang ? 'gang' : spec.master && 'master',
    Priority: app.priority ?? spec.priority,
    Trigger: renderTriggerLink(app.trigger, app.user),
    Due: renderTimestamp(app.due),
    After: links(spec.after),
    'After the end of': links(spec.after_any),
    'After the failure of': links(spec.after_failure),
    'After each task of': links(spec.after_each),
    'Begin time': renderTimestamp(spec.begin),
    'Time limit': spec.timeout,
    Retries: spec.retries,
    'On a lost node': spec.on_lost,
    Requeue: spec.no_requeue && 'never',
    Partition: spec.partition,
    Reservation: spec.reservation && h('a', { href: '/reservations' }, spec.reservation),
    Requires: pairs(spec.require),
    Prefers: list([...(spec.prefer_hosts ?? []), ...(spec.prefer_racks ?? [])]),
    Avoids: list(spec.avoid_hosts),
    Directory: spec.scratch ? 'scratch' : (spec.chdir ?? spec.submit_dir),
    Umask: spec.umask,
    'Output file': spec.output,
    Variables: list(spec.env && Object.keys(spec.env)),
    'File of variables': spec.env_file,
    Key: app.key,
    Notifies: list(spec.notify),
    'Mails to': list(spec.mail_to),
    Tags: pairs(spec.tags),
    Reserved: formatResources(app.reserved),
    Preemptions: app.preemptions,
    Used: cores >= 0.001 && `${formatNumber(cores)} core hours${gpus ? `, ${formatNumber(gpus)} GPU hours` : ''}`,
    ...describeMeasurements(app.measured),
    Started: renderTimestamp(app.started),
    Ended: renderTimestamp(app.ended),
  });
}
