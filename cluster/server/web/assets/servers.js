// The page of the cluster's servers, with their roles and versions.
import { renderBadge, renderHeading } from './components.js';
import { h } from './dom.js';
import { renderTable } from './tables.js';

/**
 * @param {object} server
 * @returns {boolean}
 */
const hasResponded = ({ role }) => role === 'active' || role === 'standby';

/**
 * @param {object[]} servers
 * @returns {string[]} The problems that an operator should fix.
 */
function listWarnings(servers) {
  const respondingServers = servers.filter(hasResponded);
  const currentCount = respondingServers.filter((server) => server.caught_up).length;
  const quorum = Math.floor(servers.length / 2) + 1;
  return [
    servers.length > 1 &&
      currentCount <= quorum &&
      `${currentCount} of ${servers.length} servers are caught up, and the quorum is ${quorum}. ` +
        'The cluster stops if another one fails.',
    new Set(respondingServers.map((server) => server.version)).size > 1 &&
      'The servers have different versions. Upgrade all to one version.',
  ].filter(Boolean);
}

export const serversPage = {
  minPollInterval: 2000,

  load: ({ get }) => get('/v1/servers'),

  view: (servers) => [
    renderHeading('Servers'),
    listWarnings(servers).map((warning) => h('p.callout', { 'data-state': 'pending' }, warning)),
    h(
      'section.card',
      renderTable(servers, (server) => server.address, [
        ['Server', (server) => server.address, 'strong'],
        ['Role', (server) => renderBadge(server.role), 'unlabelled'],
        ['Version', (server) => hasResponded(server) && server.version],
        ['Journal', (server) => hasResponded(server) && (server.caught_up ? 'caught up' : 'not caught up')],
        servers.some((server) => server.yarn_rpc) && ['Hadoop RPC', (server) => server.yarn_rpc],
      ]),
    ),
  ],
};
