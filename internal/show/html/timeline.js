"use strict";
// Draws what drawing.go packs. Times are nanoseconds, and sizes are CSS pixels.
(async () => {
  const $ = (id) => document.getElementById(id);
  const canvas = $("timeline"), tip = $("tip"), pen = canvas.getContext("2d");
  const bytes = Uint8Array.from(atob(canvas.dataset.packed.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
  const data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const GUTTER = 96, AXIS = 22, LANE = 16, MEMORY = 110, STRIP = 3;
  const ranks = data.runs.flatMap((run) => run.ranks);
  const ROW = ranks.length <= 8 ? 28 : ranks.length <= 16 ? 21 : ranks.length <= 64 ? 15 : 12;
  const view = { start: 0, length: data.end, story: null, hover: null };
  let rows = [], width = 0, colours = {}, painted = new Set(), pending = false;

  // unpack turns a track's differences into starts, ends and micro-batches.
  function unpack(track) {
    track.start = new Float64Array(track.gap.length);
    track.end = new Float64Array(track.gap.length);
    for (let i = 0, at = 0, microbatch = 0; i < track.gap.length; i++) {
      track.start[i] = at += track.gap[i];
      track.end[i] = at += track.length[i];
      track.microbatch[i] = microbatch += track.microbatch[i];
      if (i > 0) track.thing[i] += track.thing[i - 1];
    }
  }
  for (const rank of ranks) [rank.actions, rank.waits, ...rank.lanes.map((lane) => lane.track)].forEach(unpack);

  // itemAt returns the index of the item at a time, or of one that starts within slack after it, or -1.
  function itemAt(track, time, slack = 0) {
    let low = 0, high = track.end.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (track.end[middle] > time) high = middle; else low = middle + 1;
    }
    return low < track.end.length && track.start[low] <= time + slack ? low : -1;
  }

  const plot = () => width - GUTTER;
  const xOf = (time) => GUTTER + (time - view.start) / view.length * plot();
  const timeOf = (x) => view.start + (x - GUTTER) / plot() * view.length;
  const unitOf = (time) => time >= 1e9 ? [1e9, " s"] : time >= 1e6 ? [1e6, " ms"] : [1e3, " µs"];
  const gib = (mib) => (mib / 1024).toFixed(1) + " GiB";

  function duration(time) {
    const [unit, name] = unitOf(time);
    return Number((time / unit).toPrecision(3)) + name;
  }

  // instant has the digits that tell two times a resolution apart.
  function instant(time, resolution = view.length / 1000) {
    const [unit, name] = unitOf(view.start + view.length);
    return (time / unit).toFixed(Math.max(0, Math.ceil(Math.log10(unit / resolution) - 1e-9))) + name;
  }

  function layOut() {
    let y = AXIS;
    rows = [];
    const add = (height, row, space = 1) => { rows.push({ y, height, ...row }); y += height + space; };
    for (const run of data.runs) {
      if (data.runs.length > 1) add(20, { run, title: true });
      for (const rank of run.ranks) {
        add(ROW - 1, { run, rank });
        if (rank.open) rank.lanes.forEach((lane) => add(LANE - 1, { run, rank, lane }));
      }
      y += 8;
    }
    for (const run of data.runs.filter((run) => run.memory_scale > 0)) add(MEMORY, { run, memory: true }, 8);
    width = canvas.clientWidth;
    canvas.style.height = y + "px";
    canvas.width = width * devicePixelRatio;
    canvas.height = y * devicePixelRatio;
    draw();
  }

  function write(words, x, y, colour, align = "left") {
    pen.fillStyle = colour;
    pen.textAlign = align;
    pen.fillText(words, x, y);
  }

  function labels(thing, track, i) {
    if (!thing.letters) return [thing.name, thing.short];
    const numbers = [track.microbatch[i], track.microbatch[i] - track.behind[i]];
    return [thing.letters.map((letter, k) => letter + numbers[k]).join("+"), String(numbers[0])];
  }

  // paint looks up what is under each pixel, so that its cost does not grow with the track.
  // fillOf gives a thing's colour, or nothing to leave it out.
  function paint(run, track, y, height, fillOf, labelled, inBubble = () => false) {
    const pixel = 1 / devicePixelRatio;
    for (let x = GUTTER; x < width; ) {
      const i = itemAt(track, timeOf(x + pixel / 2));
      const right = i < 0 ? x + pixel : Math.min(width, Math.max(x + pixel, Math.round(xOf(track.end[i]) / pixel) * pixel));
      const thing = i < 0 ? null : run.things[track.thing[i]], fill = thing && fillOf(thing);
      if (fill) {
        painted.add(fill);
        pen.fillStyle = fill;
        pen.fillRect(x, y, right - x, height);
        if (labelled && right - x >= 4) {
          pen.fillStyle = "#0004"; // an edge in the background's colour would look like idle time
          pen.fillRect(right - pixel, y, pixel, height);
        }
        const label = labelled && right - x >= 10 && labels(thing, track, i).find((s) => s && pen.measureText(s).width + 3 < right - x);
        if (label && !inBubble(timeOf((x + right) / 2))) write(label, (x + right) / 2, y + height / 2 + 0.5, "#000", "center");
      }
      x = right;
    }
  }

  function drawAxis() {
    const rough = view.length / plot() * 90, power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((n) => n * power >= rough);
    for (let time = Math.ceil(view.start / step) * step; time < view.start + view.length; time += step) {
      pen.fillStyle = colours.line;
      pen.fillRect(Math.round(xOf(time)), 4, 1, AXIS - 4);
      if (xOf(time) + 44 < width) write(instant(time, step), xOf(time) + 4, 11, colours.muted);
    }
  }

  function drawRank({ run, rank, lane, y, height }) {
    const name = lane ? lane.name : (rank.lanes.length ? (rank.open ? "▾ " : "▸ ") : "") + rank.name;
    const colour = lane ? colours.muted : rank === run.ranks[run.shown] ? colours.accent : colours.text;
    write(name.length > 14 ? name.slice(0, 13) + "…" : name, lane ? 14 : 0, y + height / 2, colour);
    pen.fillStyle = colours.card;
    pen.fillRect(GUTTER, y, plot(), height);
    pen.globalAlpha = view.story ? 0.3 : 1;
    // An action may have a bubble inside, which would cut its label.
    const inBubble = (time) => !lane && [-20, 0, 20].map((dx) => time + dx * view.length / plot()).some((near) =>
      itemAt(rank.actions, near) === itemAt(rank.actions, time) && run.things[rank.waits.thing[itemAt(rank.waits, near)]]?.bubble);
    paint(run, lane ? lane.track : rank.actions, y, height, (thing) => thing.fill, true, inBubble);
    if (!lane) {
      paint(run, rank.waits, y, height, (thing) => thing.bubble && colours.card);
      paint(run, rank.waits, y + height - STRIP, STRIP, (thing) => !thing.bubble && thing.fill);
    }
    pen.globalAlpha = 1;
    if (view.story && !lane) paint(run, rank.waits, y, height, (thing) => thing.story === view.story && data.highlight);
  }

  const binOf = (rank, x) => rank.memory[Math.floor(timeOf(x) / data.end * rank.memory.length)] ?? [];
  const sum = (list) => list.reduce((a, b) => a + b, 0);

  function drawMemory({ run, y, height }) {
    const rank = run.ranks[run.shown], scale = Math.max(...data.runs.map((r) => r.memory_scale)) * 1.04;
    const yOf = (mib) => y + height - mib / scale * height;
    for (let x = GUTTER; x < width; x++) {
      let below = 0;
      binOf(rank, x + 0.5).forEach((mib, k) => {
        pen.fillStyle = data.classes[k].fills[0];
        painted.add(data.classes[k].fills[0]);
        pen.fillRect(x, yOf(below + mib), 1, mib / scale * height);
        below += mib;
      });
    }
    if (rank.capacity > 0) {
      pen.fillStyle = colours.bad;
      for (let x = GUTTER; x < width; x += 8) pen.fillRect(x, Math.round(yOf(rank.capacity)), 5, 1);
      write("capacity " + gib(rank.capacity), width - 2, yOf(rank.capacity) + 9, colours.bad, "right");
    }
    [run.letter + "tensors of", rank.name, "peak " + gib(rank.peak)].forEach((line, k) => write(line, 0, y + height - 42 + 16 * k, k === 1 ? colours.accent : colours.muted));
  }

  // drawHover outlines what the pointer is on, and marks the origin of a bubble.
  function drawHover({ row, track, i, thing }) {
    const left = Math.max(xOf(track.start[i]), GUTTER), right = Math.min(xOf(track.end[i]), width);
    pen.strokeStyle = colours.text;
    pen.lineWidth = 1.5;
    pen.strokeRect(left, row.y, Math.max(right - left, 1), row.height);
    const from = thing.origin && rows.find((r) => r.rank === row.run.ranks[thing.origin[0]]);
    if (!from || xOf(thing.origin[1]) < GUTTER) return;
    const x = xOf(thing.origin[1]), y = from.y + from.height / 2;
    pen.stroke(new Path2D(`M${x} ${y}L${right} ${row.y + row.height / 2}`));
    const diamond = new Path2D(`M${x} ${y - 6}l6 6l-6 6l-6 -6z`);
    pen.fillStyle = data.highlight;
    pen.fill(diamond);
    pen.stroke(diamond);
  }

  function draw() {
    const style = getComputedStyle(canvas);
    for (const name of ["card", "text", "muted", "line", "bad", "accent"]) colours[name] = style.getPropertyValue("--" + name);
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, canvas.height);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    painted.clear();
    drawAxis();
    for (const row of rows) {
      if (row.title) write(row.run.letter + row.run.name, 0, row.y + 10, colours.text);
      else if (row.memory) drawMemory(row);
      else drawRank(row);
    }
    if (view.hover) drawHover(view.hover);
    for (const entry of legend) entry.element.hidden = !entry.fills.some((fill) => painted.has(fill));
    $("window").value = instant(view.start) + " to " + instant(view.start + view.length);
  }

  function redraw() {
    if (!pending) requestAnimationFrame(() => { pending = false; draw(); });
    pending = true;
  }

  function show(start, length) {
    view.length = Math.min(Math.max(length, 1000), data.end);
    view.start = Math.min(Math.max(start, 0), data.end - view.length);
    view.hover = null;
    tip.hidden = true;
    redraw();
  }

  // zoom keeps the time at x where it is.
  function zoom(factor, x = GUTTER + plot() / 2) {
    const length = Math.min(Math.max(view.length * factor, 1000), data.end);
    show(timeOf(x) - (x - GUTTER) / plot() * length, length);
  }

  function element(tag, ...children) {
    const e = document.createElement(tag);
    e.append(...children); // a string becomes text, never markup
    return e;
  }

  function tell(event, title, facts) {
    tip.replaceChildren(element("b", title), element("dl", ...facts.flatMap(([label, value]) => [element("dt", label), element("dd", value)])));
    tip.hidden = false;
    const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
    tip.style.left = Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)) + "px";
    tip.style.top = (below ? event.clientY + 18 : event.clientY - 12 - tip.offsetHeight) + "px";
  }

  const rowAt = (y) => rows.find((row) => y >= row.y && y <= row.y + row.height);

  // pointed returns what a row has at x. A wait comes first, unless it is too narrow to see.
  function pointed(row, x) {
    const pixel = view.length / plot();
    for (const track of row.lane ? [row.lane.track] : [row.rank.waits, row.rank.actions, row.rank.waits]) {
      const i = itemAt(track, timeOf(x), row.lane ? pixel : 0);
      if (i < 0 || track === row.rank.waits && track.length[i] < pixel && itemAt(row.rank.actions, timeOf(x)) >= 0) continue;
      return { row, track, i, thing: row.run.things[track.thing[i]] };
    }
    return null;
  }

  function hover(event) {
    const row = rowAt(event.offsetY), x = event.offsetX;
    canvas.style.cursor = x < GUTTER && row?.rank ? "pointer" : "";
    tip.hidden = true;
    view.hover = x >= GUTTER && row?.rank ? pointed(row, x) : null;
    if (view.hover) {
      const { track, i, thing } = view.hover, name = thing.letters ? labels(thing, track, i)[0] : thing.name;
      const microbatch = !thing.letters && track.microbatch[i] >= 0 ? [["Micro-batch", String(track.microbatch[i])]] : [];
      tell(event, `${name}: ${duration(track.length[i])} on ${row.rank.name}`,
        [...thing.facts, ...microbatch, ["When", instant(track.start[i]) + " to " + instant(track.end[i])]]);
    } else if (x >= GUTTER && row?.memory) {
      const rank = row.run.ranks[row.run.shown], bin = binOf(rank, x);
      tell(event, `${rank.name} holds ${gib(sum(bin))} near ${instant(timeOf(x))}`, bin.map((mib, k) => [data.classes[k].name, gib(mib)]).reverse());
    }
    redraw();
  }

  let drag = null;
  canvas.onpointerdown = (event) => {
    drag = { x: event.clientX, start: view.start, moved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!drag) return hover(event);
    drag.moved ||= Math.abs(event.clientX - drag.x) > 3;
    if (drag.moved) show(drag.start - (event.clientX - drag.x) / plot() * view.length, view.length);
  };
  canvas.onpointerup = (event) => {
    const row = rowAt(event.offsetY), clicked = drag && !drag.moved;
    drag = null;
    if (!clicked || !row?.rank) return;
    row.run.shown = row.run.ranks.indexOf(row.rank);
    if (event.offsetX < GUTTER) row.rank.open = !row.rank.open;
    layOut();
    hover(event);
  };
  canvas.onpointercancel = () => { drag = null; };
  canvas.onpointerleave = () => show(view.start, view.length);
  canvas.ondblclick = (event) => event.offsetX >= GUTTER && zoom(event.shiftKey ? 4 : 1 / 4, event.offsetX);
  canvas.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(Math.max(-50, Math.min(event.deltaY, 50)) / 100), Math.max(event.offsetX, GUTTER));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(view.start + event.deltaX / plot() * view.length, view.length);
    else return; // the page scrolls
    event.preventDefault();
  }, { passive: false });
  const keys = {
    "+": () => zoom(1 / 2), "=": () => zoom(1 / 2), "-": () => zoom(2), "0": () => show(0, data.end),
    ArrowLeft: () => show(view.start - view.length / 4, view.length), ArrowRight: () => show(view.start + view.length / 4, view.length),
  };
  canvas.onkeydown = (event) => { if (!event.ctrlKey && !event.metaKey) keys[event.key]?.(); };
  $("in").onclick = keys["+"];
  $("out").onclick = keys["-"];
  $("whole").onclick = keys["0"];

  // A row of the table of causes lights up its waits. A second click puts them out.
  function choose(event) {
    const line = event.target.closest("tr[data-story]");
    if (!line || event.key && event.key !== "Enter") return;
    view.story = view.story === line.dataset.story ? null : line.dataset.story;
    for (const other of document.querySelectorAll("tr[data-story]")) other.classList.toggle("chosen", other.dataset.story === view.story);
    if (view.story) canvas.scrollIntoView({ block: "nearest" });
    redraw();
  }
  addEventListener("click", choose);
  addEventListener("keydown", choose);

  const swatch = (fill) => Object.assign(element("i"), { style: "background:" + fill });
  const legend = [...data.legend, ...data.classes].map(({ name, fills }) => ({ fills, element: element("span", ...fills.map(swatch), " " + name) }));
  $("legend").append(...legend.map((entry) => entry.element));
  addEventListener("resize", layOut);
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  layOut();
})();
