// The buttons that drain and resume a node.
import { renderActionButton } from './actions.js';
import { encodePath, postJSON } from './api.js';
import { h } from './dom.js';
import { currentUser } from './navigation.js';

const deadlines = [
  ['never', 'Let them finish'],
  ['1h', 'Stop them after an hour'],
  ['10m', 'Stop them after ten minutes'],
  ['0s', 'Stop them now'],
];

/** @param {object} node */
const renderDrainButton = ({ name, state }) =>
  renderActionButton({
    key: 'drain',
    label: 'Drain',
    execute: (fields) =>
      postJSON(encodePath`/v1/nodes/${name}/drain`, fields).then(() => `${name} takes no more work.`),
    confirmation: {
      title: `Drain ${name}?`,
      confirmLabel: 'Drain it',
      content: [
        state === 'lost'
          ? h('p', 'If its agent returns, it will take no work until it is resumed.')
          : [
              h('p', 'It will take no more work. A task that is stopped runs again on another node.'),
              h(
                'label.field',
                'The tasks that run there',
                h(
                  'select',
                  { name: 'deadline' },
                  deadlines.map(([value, text]) => h('option', { value }, text)),
                ),
              ),
            ],
        h('label.field', 'Reason, which users see (optional)', h('input', { name: 'reason', maxlength: 200 })),
      ],
    },
  });

/** @param {object} node */
const renderStopButton = ({ name }) =>
  renderActionButton({
    label: 'Stop tasks now',
    async execute() {
      await postJSON(encodePath`/v1/nodes/${name}/drain`, { deadline: '0s' });
      return `The tasks on ${name} are being stopped.`;
    },
    confirmation: {
      title: `Stop the tasks on ${name}?`,
      confirmLabel: 'Stop them',
      content: h('p', 'Each runs again on another node, unless it may not be requeued.'),
    },
  });

/** @param {object} node */
const renderResumeButton = ({ name, state, draining }) =>
  renderActionButton({
    key: draining ? 'drain' : 'resume',
    label: 'Resume',
    async execute() {
      await postJSON(encodePath`/v1/nodes/${name}/resume`);
      return state === 'lost' ? `${name} takes work once its agent returns.` : `${name} takes work again.`;
    },
  });

/**
 * Renders the buttons that apply to the state of node. Resuming an unhealthy node ends its quarantine.
 * @param {object} node
 */
export const renderNodeButtons = (node) =>
  currentUser.admin && [
    node.state === 'draining' && renderStopButton(node),
    (node.draining || node.state === 'unhealthy') && renderResumeButton(node),
    !node.draining && renderDrainButton(node),
  ];

/** Renders, for a user who is not an admin, why the page has no buttons. */
export const renderPermissionNote = () =>
  !currentUser.admin &&
  h('span.muted.last', `Only an admin can drain or resume a node, and ${currentUser.user} is not one.`);
