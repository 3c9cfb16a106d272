#!/usr/bin/env node
// Usage: PERFETTO_DIST=DIR node perfetto-query.js TRACE [SQL ...]
// Loads TRACE into Perfetto's wasm trace processor and prints counts, error stats and query rows as JSON.
// Exits 1 if the import lost or mis-nested anything. DIR holds engine_bundle.js and trace_processor.wasm;
// .ci/run installs them. No socket is opened.
const fs = require("fs"),
  path = require("path"),
  vm = require("vm");
const dist = process.env.PERFETTO_DIST;
if (!dist || process.argv.length < 3) {
  console.error("usage: PERFETTO_DIST=DIR node perfetto-query.js TRACE [SQL ...]");
  process.exit(2);
}
// The bundle expects a web worker: give it the few globals it touches; XHR reads the local wasm file.
globalThis.self = globalThis;
globalThis.location = { href: "file:///x/engine_bundle.js" };
globalThis.importScripts = () => {};
globalThis.XMLHttpRequest = class {
  open(_, u) {
    this.u = u;
  }
  send() {
    this.response = fs.readFileSync(path.join(dist, path.basename(this.u)));
  }
};
globalThis.WorkerGlobalScope = class {};
globalThis.fetch = () => {
  throw Error("no network");
};
const warn = console.warn;
console.warn = (...a) => {
  if (process.env.TPQ_LOG) warn(...a);
};
vm.runInThisContext(
  fs.readFileSync(
    path.join(
      dist,
      fs.readdirSync(dist).find((f) => /^engine_bundle(\.node)?\.js$/.test(f)),
    ),
    "utf8",
  ),
);
const vi = (n) => {
  const o = [];
  while (n > 127) {
    o.push((n % 128) | 128);
    n = Math.floor(n / 128);
  }
  o.push(n);
  return Buffer.from(o);
};
const num = (f, n) => Buffer.concat([vi(f * 8), vi(n)]),
  len = (f, b) => Buffer.concat([vi(f * 8 + 2), vi(b.length), b]);
function rv(b, s) {
  let r = 0n,
    h = 0n;
  for (;;) {
    const c = b[s.p++];
    r |= BigInt(c & 127) << h;
    h += 7n;
    if (c < 128) return r;
  }
}
function dec(b) {
  const m = {},
    s = { p: 0 };
  while (s.p < b.length) {
    const t = Number(rv(b, s)),
      w = t & 7;
    let v;
    if (w == 0) v = rv(b, s);
    else {
      const n = w == 2 ? Number(rv(b, s)) : w == 1 ? 8 : 4;
      v = b.subarray(s.p, s.p + n);
      s.p += n;
    }
    (m[t >> 3] ??= []).push(v);
  }
  return m;
}
let got = [],
  seq = 0;
const port = { postMessage: (d) => got.push(Buffer.from(d)) };
function rpc(method, arg = Buffer.alloc(0)) {
  got = [];
  port.onmessage({ data: len(1, Buffer.concat([num(1, seq++), num(2, method), arg])) });
  const r = (dec(Buffer.concat(got))[1] || []).map(dec);
  for (const m of r) if (m[5]) throw Error(String(m[5][0]));
  return r;
}
function query(sql) {
  let cols = [],
    cells = [];
  for (const m of rpc(3, len(103, len(1, Buffer.from(sql))))) {
    const q = dec(m[203][0]);
    if (q[2] && q[2][0].length) throw Error(String(q[2][0]));
    if (q[1]) cols = q[1].map(String);
    for (const bb of q[3] || []) {
      const b = dec(bb),
        I = Buffer.concat(b[2] || []),
        F = Buffer.concat(b[3] || []),
        S = String(Buffer.concat(b[5] || [])).split("\0"),
        s = { p: 0 };
      let f = 0,
        k = 0,
        l = 0;
      for (const t of Buffer.concat(b[1] || [])) {
        if (t == 2) {
          const v = BigInt.asIntN(64, rv(I, s));
          cells.push(Number.isSafeInteger(Number(v)) ? Number(v) : String(v));
        } else
          cells.push(
            t == 3 ? F.readDoubleLE(8 * f++) : t == 4 ? S[k++] : t == 5 ? b[4][l++].toString("hex") : null,
          );
      }
    }
  }
  const rows = [];
  for (let i = 0; i < cells.length; i += cols.length)
    rows.push(Object.fromEntries(cols.map((c, j) => [c, cells[i + j]])));
  return rows;
}
setTimeout(() => {
  self.onmessage({ data: port });
  const [file, ...sqls] = process.argv.slice(2),
    fd = fs.openSync(file),
    buf = Buffer.alloc(16 << 20),
    t0 = Date.now();
  let n,
    bytes = 0,
    error = null;
  while (!error && (n = fs.readSync(fd, buf)) > 0) {
    bytes += n;
    for (const m of rpc(1, len(101, buf.subarray(0, n)))) {
      const e = m[201] && dec(m[201][0])[2];
      if (e && e[0].length) error = String(e[0]);
    }
  }
  for (const m of rpc(2)) {
    const e = m[212] && dec(m[212][0])[1];
    if (e && e[0].length) error ??= String(e[0]);
  }
  if (error) {
    console.log(JSON.stringify({ bytes, error }));
    process.exitCode = 1;
    return;
  }
  const out = {
    bytes,
    load_ms: Date.now() - t0,
    error,
    ...query(
      "select (select count(*) from slice) slices,(select count(*) from slice where dur<0) open_slices,(select count(*) from slice c join slice p on c.parent_id=p.id where p.dur>=0 and c.ts+c.dur>p.ts+p.dur) bad_nesting,(select count(*) from flow) flows,(select count(*) from counter) counters",
    )[0],
    bad_stats: Object.fromEntries(
      query(
        "select name,sum(value) v from stats where value>0 and (severity in ('error','data_loss') or name glob 'flow_*' or name glob 'json_*_failure' or name glob 'slice_*' or name in ('misplaced_end_event','tokenizer_skipped_packets') or name glob 'packet_skipped*') group by 1",
      ).map((r) => [r.name, r.v]),
    ),
  };
  if (sqls.length) out.results = sqls.map(query);
  console.log(JSON.stringify(out));
  process.exitCode =
    out.bad_nesting || out.open_slices || !out.slices || Object.keys(out.bad_stats).length ? 1 : 0;
}, 0);
