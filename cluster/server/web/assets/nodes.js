// The node list page, with its map.
import { isActionPending } from './actions.js';
import {
  renderAge,
  renderBadge,
  renderCardWithControls,
  renderHeading,
  renderMenu,
  renderMeter,
  renderNodeLink,
  renderNoMatch,
  renderNoNodes,
  renderSearchBox,
  renderTabs,
  renderTruncated,
  sumCounts,
} from './components.js';
import { h } from './dom.js';
import { capitalize, formatAmount, formatCount, formatNumber, getResourceLabel, localizeTimes } from './format.js';
import './map.js';
import { currentUser } from './navigation.js';
import { renderNodeButtons, renderPermissionNote } from './node-actions.js';
import { buildActionColumn, renderPager, renderTable } from './tables.js';

const nodeStates = ['ready', 'draining', 'drained', 'unhealthy', 'lost'];

/** @param {object} node */
function renderNodeNotes(node) {
  if (node.state !== 'draining') return renderTruncated(localizeTimes(getNodeReason(node)));
  return [
    node.drain_deadline ? h('span', 'deadline ', renderAge(node.drain_deadline)) : 'no deadline',
    renderTruncated(node.drain_reason),
  ];
}

// getNodeReason returns the node's reason, or '' if the reason only repeats the state.
export const getNodeReason = ({ reason, state }) => (reason === `it is ${state}` ? '' : reason);

const createUsageCell =
  (key) =>
  ({ used, capacity }) =>
    capacity[key] > 0 &&
    h(
      'span.gauge',
      renderMeter(used[key], capacity[key]),
      `${formatAmount(key, used[key])} / ${formatAmount(key, capacity[key])}`,
    );

export const nodesPage = {
  load: ({ get, query }) => get('/pages/nodes', { ...query, fresh: isActionPending() }),

  view(map, { query }) {
    if (sumCounts(map.states) === 0) return [renderHeading('Nodes'), h('section.card', renderNoNodes())];
    const nextOffset = (Number(query.from) || 0) + map.rows.length;
    const stateTabs = nodeStates
      .filter((state) => map.states[state] || state === query.state)
      .map((state) => [state, capitalize(state), map.states[state] ?? 0]);
    return [
      renderHeading('Nodes', renderPermissionNote()),
      h(
        'div.filters',
        renderSearchBox('search', 'Name, rack or label'),
        renderTabs('state', 'State', [['', 'All', sumCounts(map.states)], ...stateTabs]),
        map.partitions.length > 1 &&
          renderMenu('partition', 'Partition', [
            ['', 'All partitions'],
            ...map.partitions.map((name) => [name, `Partition ${name}`]),
          ]),
      ),
      map.total === 0
        ? h('section.card', renderNoMatch('nodes'))
        : [
            renderCardWithControls(
              'Map',
              renderTabs(
                'resource',
                'Colour by',
                map.resources.map((name) => [name, getResourceLabel(name)]),
              ),
              h(
                'div.padded',
                h('node-map', {
                  role: 'application',
                  'aria-label': `A map of ${formatCount(map.total, 'node')}. The arrow keys move, and Enter opens one.`,
                  model: map.racks,
                }),
              ),
            ),
            h(
              'section.card',
              { key: 'list' },
              renderTable(map.rows, (row) => row.name, [
                ['Node', (row) => renderNodeLink(row.name)],
                ['State', (row) => renderBadge(row.state), 'unlabelled'],
                map.racks.some((rack) => rack.name) && ['Rack', (row) => renderTruncated(row.rack), 'short'],
                map.partitions.length > 1 && ['Partition', (row) => row.partition || 'default'],
                ['Cores', createUsageCell('cpu')],
                ['Memory', createUsageCell('mem_mib')],
                map.resources.includes('gpu') && ['GPUs', createUsageCell('gpu')],
                ['Tasks', (row) => formatNumber(row.containers), 'number'],
                [h('span.visually-hidden', 'Reason'), renderNodeNotes, 'muted short'],
                currentUser.admin && buildActionColumn(renderNodeButtons),
              ]),
              renderPager('from', nextOffset < map.total && nextOffset, formatCount(map.total, 'node')),
            ),
          ],
    ];
  },
};
