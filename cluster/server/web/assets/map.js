// <node-map> draws each node as a square. It uses one canvas, because a cluster may have tens of thousands of nodes.
import { encodePath } from './api.js';
import { Figure, h, patch } from './dom.js';
import { navigateTo } from './navigation.js';

const loadLevels = [
  ['idle', 0],
  ['to 25%', 25],
  ['50%', 50],
  ['75%', 75],
  ['99%', 99],
  ['full', Infinity],
];
// Each state also has a shape, for colour-blind users.
const stateShapes = { draining: 'round', drained: 'hollow', unhealthy: 'pointed', lost: 'crossed' };
const [labelHeight, maxLabelledRacks, targetHeight] = [20, 120, 520];

function drawShape(context, kind, x, y, size) {
  const [radius, line] = [size / 2, Math.max(1, size / 7)];
  context.beginPath();
  context.lineWidth = line;
  if (size < 5) context.rect(x, y, size, size);
  else if (kind === 'round') context.arc(x + radius, y + radius, radius, 0, 7);
  else if (kind === 'hollow') context.arc(x + radius, y + radius, radius - line / 2, 0, 7);
  else if (kind === 'pointed')
    [
      [radius, 0],
      [size, size],
      [0, size],
    ].forEach(([offsetX, offsetY]) => context.lineTo(x + offsetX, y + offsetY));
  else if (kind !== 'crossed') context.roundRect(x, y, size, size, size / 6);
  else {
    for (const [startX, endX] of [
      [line, size - line],
      [size - line, line],
    ]) {
      context.moveTo(x + startX, y + line);
      context.lineTo(x + endX, y + size - line);
    }
  }
  if (size >= 5 && (kind === 'hollow' || kind === 'crossed')) context.stroke();
  else context.fill();
}

// computeLayout arranges the racks as blocks from left to right. With one rack, or more than maxLabelledRacks,
// all nodes form one block.
function computeLayout(racks, width) {
  const cells = racks.map((rack) =>
    rack.nodes.map((name, i) => ({ name, rack: rack.name, load: rack.loads[i], state: rack.states[i] })),
  );
  const count = cells.reduce((sum, rack) => sum + rack.length, 0);
  const hasLabels = racks.length > 1 && racks.length <= maxLabelledRacks;
  const cellArea = (width * targetHeight) / count / (hasLabels ? 1.8 : 1);
  const pitch = Math.max(5, Math.min(30, Math.floor(Math.sqrt(cellArea))));
  const rows = Math.ceil(Math.sqrt(count / racks.length / 2.5));
  const labels = [];
  let [left, top, bottom] = [0, 0, 0];
  for (const block of hasLabels ? cells : [cells.flat()]) {
    const columns = Math.min(
      Math.floor(width / pitch),
      hasLabels ? Math.max(Math.ceil(block.length / rows), Math.ceil(64 / pitch)) : Infinity,
    );
    if (left + columns * pitch > width) [left, top] = [0, bottom + 10];
    if (hasLabels) labels.push({ text: block[0].rack || 'no rack', x: left, y: top + 12, maxWidth: columns * pitch });
    block.forEach((cell, i) =>
      Object.assign(cell, {
        x: left + (i % columns) * pitch,
        y: top + (hasLabels ? labelHeight : 0) + Math.floor(i / columns) * pitch,
      }),
    );
    bottom = Math.max(bottom, block.at(-1).y + pitch);
    left += columns * pitch + 22;
  }
  return { cells: cells.flat(), labels, pitch, size: pitch - Math.max(1, Math.round(pitch / 9)), height: bottom };
}

// The model is racks, each with its nodes' names, loads and states.
customElements.define(
  'node-map',
  class extends Figure {
    // selectedName is the name of the node under the pointer or the keyboard cursor.
    selectedName;

    connectedCallback() {
      super.connectedCallback();
      this.tabIndex = 0;
      this.onfocus = () => this.matches(':focus-visible') && this.selectCell(this.layout.cells[0]);
      this.onblur = this.onpointerleave = () => this.selectCell(undefined);
      this.onpointermove = (event) => this.selectCell(this.findCellAt(event));
      this.onclick = (event) => this.openNode(this.findCellAt(event));
      this.onkeydown = (event) => {
        const { cells } = this.layout;
        const index = Math.max(
          0,
          cells.findIndex((cell) => cell.name === this.selectedName),
        );
        const keyHandlers = {
          ArrowLeft: () => cells[index - 1],
          ArrowRight: () => cells[index + 1],
          ArrowUp: () => this.findVerticalNeighbour(cells[index], -1),
          ArrowDown: () => this.findVerticalNeighbour(cells[index], 1),
        };
        if (event.key === 'Enter') this.openNode(cells[index]);
        if (!keyHandlers[event.key]) return;
        event.preventDefault();
        this.selectCell(keyHandlers[event.key]() ?? cells[index]);
      };
    }

    openNode(cell) {
      if (cell) navigateTo(encodePath`/nodes/${cell.name}`);
    }

    findCellAt(event) {
      const { left, top } = this.getBoundingClientRect();
      const isWithinCell = (offset) => offset >= 0 && offset < this.layout.pitch;
      return this.layout.cells.find(
        ({ x, y }) => isWithinCell(event.clientX - left - x) && isWithinCell(event.clientY - top - y),
      );
    }

    // findVerticalNeighbour returns the nearest cell above (direction -1) or below (direction 1) origin.
    findVerticalNeighbour(origin, direction) {
      const distance = ({ x, y }) => Math.abs(x - origin.x) + Math.abs(y - origin.y);
      return this.layout.cells
        .filter(({ y }) => Math.sign(y - origin.y) === direction)
        .reduce((best, cell) => (best && distance(best) <= distance(cell) ? best : cell), undefined);
    }

    selectCell(cell) {
      this.selectedName = cell?.name;
      const { size } = this.layout;
      const usageText = cell && (cell.load === null ? 'has none of it' : `${cell.load}% used`);
      const opensLeft = cell?.x > this.clientWidth / 2;
      patch(
        this,
        h('canvas'),
        cell &&
          h('span.ring', {
            style: { left: `${cell.x}px`, top: `${cell.y}px`, width: `${size}px`, height: `${size}px` },
          }),
        h(
          'span.tip',
          {
            role: 'status',
            style: {
              left: `${(cell?.x ?? 0) + (opensLeft ? size : 0)}px`,
              top: `${(cell?.y ?? 0) + size + 6}px`,
              translate: opensLeft ? '-100%' : '0',
            },
          },
          cell && [h('b', cell.name), ' ', [cell.rack, cell.state ?? 'ready', usageText].filter(Boolean).join(' · ')],
        ),
        h(
          'p.legend',
          loadLevels.map(([label], i) =>
            h('span', h('i', { 'data-tone': i, style: { '--tone': `var(--load-${i})` } }), label),
          ),
          Object.entries(stateShapes).map(([state, kind]) =>
            h('span', h('i', { class: kind, 'data-tone': state, 'data-state': state }), state),
          ),
        ),
      );
    }

    draw(width) {
      const { cells, labels, size, height } = (this.layout = computeLayout(this.data, width));
      this.selectCell(cells.find((cell) => cell.name === this.selectedName));
      const canvas = this.firstChild;
      Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
      Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
      const context = canvas.getContext('2d');
      context.scale(devicePixelRatio, devicePixelRatio);
      // Read the colours of the current theme from the legend.
      const style = getComputedStyle(this.querySelector('.legend'));
      Object.assign(context, { fillStyle: style.color, font: `12px ${style.fontFamily}` });
      for (const { text, x, y, maxWidth } of labels) context.fillText(text, x, y, maxWidth);
      for (const [tone, groupCells] of Map.groupBy(
        cells,
        (cell) => cell.state ?? loadLevels.findIndex(([, maxValue]) => cell.load <= maxValue),
      )) {
        context.fillStyle = context.strokeStyle = getComputedStyle(this.querySelector(`[data-tone="${tone}"]`)).color;
        for (const { x, y, load, state } of groupCells) {
          context.globalAlpha = load === null && !state ? 0.35 : 1;
          drawShape(context, stateShapes[state], x, y, size);
        }
      }
    }
  },
);
