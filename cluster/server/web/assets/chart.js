// <time-chart> draws time series: stacked areas, and a line above them.
import { Figure, h, patch } from './dom.js';
import { formatDay, formatShortTime, formatDateTime, formatTime } from './format.js';

const height = 200;
const margin = { left: 58, right: 8, top: 10, bottom: 24 };
const [minuteLength, hourLength, dayLength] = [60_000, 3_600_000, 86_400_000];
const timeSteps = [
  30_000,
  minuteLength,
  2 * minuteLength,
  5 * minuteLength,
  15 * minuteLength,
  30 * minuteLength,
  hourLength,
  3 * hourLength,
  6 * hourLength,
  dayLength,
  2 * dayLength,
  7 * dayLength,
];

function computeValueTicks(maxValue, binary) {
  const minStep = maxValue / 5;
  const base = binary ? 2 ** Math.floor(Math.log2(minStep)) : 10 ** Math.floor(Math.log10(minStep));
  const step = Math.max(
    1,
    [1, 2, 5, 10].map((factor) => factor * base).find((size) => size >= minStep),
  );
  return Array.from({ length: Math.floor(maxValue / step) + 1 }, (_, i) => i * step);
}

function computeTimeTicks(start, end, maxCount) {
  const step = timeSteps.find((size) => (end - start) / size <= maxCount) ?? timeSteps.at(-1);
  const zone = new Date(end).getTimezoneOffset() * minuteLength;
  const label = step < minuteLength ? formatTime : step < dayLength ? formatShortTime : formatDay;
  const ticks = [];
  for (let time = Math.ceil((start - zone) / step) * step + zone; time <= end; time += step)
    ticks.push([time, label(time)]);
  return ticks;
}

// The model has times, gaps (true if a gap precedes the point), areas, an optional line, and format, which converts
// a value to text. Each area and the line have a name, a colour and values.
customElements.define(
  'time-chart',
  class extends Figure {
    // cursor is the time that the pointer or keyboard has selected, if any.
    cursor;

    connectedCallback() {
      super.connectedCallback();
      this.tabIndex = 0;
      this.onpointermove = (event) =>
        this.setCursor(this.getTimeAt?.(event.clientX - this.getBoundingClientRect().left));
      this.onpointerleave = this.onblur = () => this.setCursor(undefined);
      this.onfocus = () => this.setCursor(this.cursor ?? this.data.times.at(-1));
      this.onkeydown = (event) => {
        const step = { ArrowLeft: -1, ArrowRight: 1, ArrowDown: -10, ArrowUp: 10 }[event.key];
        if (!step) return;
        event.preventDefault();
        this.setCursor(
          this.data.times.at(Math.min(this.data.times.length - 1, Math.max(0, this.findNearestIndex() + step))),
        );
      };
    }

    setCursor(time) {
      this.cursor = time;
      this.redraw();
    }

    findNearestIndex() {
      const distances = this.data.times.map((time) => Math.abs(time - this.cursor));
      return this.cursor === undefined ? distances.length - 1 : distances.indexOf(Math.min(...distances));
    }

    draw(width) {
      const { times, gaps, areas, line, format, binary } = this.data;
      const end = times.at(-1);
      const start = Math.min(times[0], end - minuteLength);
      const stackedValues = [times.map(() => 0)];
      for (const area of areas) stackedValues.push(area.values.map((value, i) => value + stackedValues.at(-1)[i]));
      const maxValue = Math.max(1, ...stackedValues.at(-1), ...(line?.values ?? [])) * 1.06;
      const plotWidth = width - margin.left - margin.right;
      const x = (time) => margin.left + ((time - start) / (end - start)) * plotWidth;
      const y = (value) => height - margin.bottom - (value / maxValue) * (height - margin.top - margin.bottom);
      this.getTimeAt = (offset) => start + ((offset - margin.left) / plotWidth) * (end - start);

      const segments = [];
      times.forEach((_, i) => (i === 0 || gaps[i] ? segments.push([i]) : segments.at(-1).push(i)));
      // An isolated point is widened by 4 pixels to make it visible.
      const formatPoints = (values, indices) =>
        [
          [x(times[indices[0]]) - (indices.length > 1 ? 0 : 4), values[indices[0]]],
          ...indices.map((i) => [x(times[i]), values[i]]),
        ].map(([left, value]) => `${left.toFixed(1)},${y(value).toFixed(1)}`);
      const buildAreaPath = (topValues, bottomValues) =>
        segments
          .map(
            (indices) =>
              `M${[...formatPoints(topValues, indices), ...formatPoints(bottomValues, indices).reverse()].join('L')}Z`,
          )
          .join('');

      const index = this.findNearestIndex();
      const hasCursor = this.cursor !== undefined;
      patch(
        this,
        h(
          'svg',
          { width, height, 'aria-hidden': 'true' },
          h(
            'g.grid',
            computeValueTicks(maxValue, binary).map((value) => [
              h('line', { x1: margin.left, x2: width - margin.right, y1: y(value), y2: y(value) }),
              h('text', { x: margin.left - 8, y: y(value) + 4, 'text-anchor': 'end' }, format(value)),
            ]),
          ),
          h(
            'g.grid',
            computeTimeTicks(start, end, plotWidth / 80)
              .filter(([time]) => x(time) < width - 26)
              .map(([time, label]) => h('text', { x: x(time), y: height - 6, 'text-anchor': 'middle' }, label)),
          ),
          areas.map((area, i) =>
            h('path.area', { d: buildAreaPath(stackedValues[i + 1], stackedValues[i]), style: { fill: area.colour } }),
          ),
          line &&
            h('path.limit', {
              d: segments.map((indices) => `M${formatPoints(line.values, indices).join('L')}`).join(''),
            }),
          hasCursor &&
            h('line.cursor', { x1: x(times[index]), x2: x(times[index]), y1: margin.top, y2: height - margin.bottom }),
        ),
        h(
          'p.legend',
          { 'aria-live': this.matches(':focus') ? 'polite' : null },
          [...areas, line]
            .filter(Boolean)
            .map((series) =>
              h(
                'span',
                h('i', { class: series === line && 'dashed', style: { '--tone': series.colour } }),
                series.name,
                ' ',
                h('b', format(series.values[index])),
              ),
            ),
          hasCursor && h('span.muted.last', formatDateTime(times[index])),
        ),
      );
    }
  },
);
