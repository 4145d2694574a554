// A soak's charts. They share one axis of time, so that what went together lines up.
"use strict";

document.querySelectorAll("#soak figure").forEach((figure, at) => {
  const { times, charts } = data.soak;
  const { title, note, unit, lines, counts } = charts[at];
  const build = (colours) => {
    const traces = lines.map(({ name, which, values, tone, dotted }) => ({
      x: times,
      y: counts ? values.map((count) => count || null) : values,
      text: values.map((value, place) => {
        const label = [name, which?.[place]].filter(Boolean).join(", ");
        return `${times[place]}: ${value} ${unit}<br>${label}`;
      }),
      mode: counts || times.length < 2 ? "markers" : "lines",
      line: { color: colours[tone], width: tone === "muted" ? 1 : 1.5, dash: dotted ? "dot" : "solid" },
      marker: { color: colours[tone], size: 6 },
    }));
    const most = Math.max(...lines.flatMap(({ values }) => values), 1);
    const yaxis = { title: unit, range: [0, most * 1.12], ...(counts && most < 5 ? { dtick: 1 } : {}) };
    const xaxis = { type: typeof times[0] === "string" ? "date" : "linear", range: [times[0], times.at(-1)] };
    return { traces, layout: { height: 180, margin: { l: 56, r: 12, t: 8, b: 8 }, xaxis, yaxis } };
  };
  Charts.draw(figure, { title, note, build });
});
