import type { Plugin } from "chart.js";
import type { Interval } from "../../../report/intervals.js";
import { GREY } from "../colours.js";

const CAP_PX = 3;

/** Draws an interval through each point of a chart. */
export const errorBars = (intervals: () => readonly (Interval | null)[]): Plugin<"line" | "bar"> => ({
  id: "error-bars",
  afterDatasetsDraw({ ctx: pen, scales: { x, y } }) {
    if (!x || !y) return;
    const room = x.width / intervals().length;
    const cap = room > 4 * CAP_PX ? CAP_PX : 0;
    pen.save();
    // Where they crowd, they fade into a band.
    Object.assign(pen, { strokeStyle: GREY, lineWidth: 1, globalAlpha: cap ? 1 : 0.3 });
    pen.beginPath();
    for (const [at, interval] of intervals().entries()) {
      if (!interval) continue;
      const [middle, low, high] = [
        x.getPixelForValue(at),
        y.getPixelForValue(interval.low),
        y.getPixelForValue(interval.high),
      ];
      pen.moveTo(middle, low);
      pen.lineTo(middle, high);
      for (const end of [low, high]) {
        pen.moveTo(middle - cap, end);
        pen.lineTo(middle + cap, end);
      }
    }
    pen.stroke();
    pen.restore();
  },
});
