// The part of the job page that describes an application master, such as that of a Spark job.
import { hasEnded, renderCard, renderExternalLink, renderProperties, sumCounts } from './components.js';
import { formatNumber } from './format.js';

/**
 * @param {object} app
 * @returns {string | undefined} The type that a YARN client has declared, such as SPARK.
 */
const getApplicationType = (app) => app.tags?.['yarn.type'];

/**
 * @param {object} app
 * @returns {boolean}
 */
export const isSparkJob = (app) => app.master && getApplicationType(app)?.toUpperCase() === 'SPARK';

/** @param {object} app A job with a master, which is task 0. */
export function renderMasterCard(app) {
  const runningCount = hasEnded(app.state) ? 0 : Math.max(0, app.counts.running - 1);
  return renderCard(
    isSparkJob(app) ? 'Spark' : 'Application master',
    renderProperties({
      Type: getApplicationType(app),
      'Tracking URL': app.master_url && renderExternalLink(app.master_url),
      Attempt: app.attempt,
      [isSparkJob(app) ? 'Executors' : 'Workers']:
        `${formatNumber(runningCount)} running, ${formatNumber(sumCounts(app.counts) - 1)} in total`,
    }),
  );
}
