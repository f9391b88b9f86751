// Prints the layout of the V8 that runs it. V8 tells debuggers its objects' types, but nothing of its
// heap. So those fields are found by experiment, in this process's own memory.
'use strict';

const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const v8 = require('node:v8');

const ISOLATE_BYTES = 0x14000;
const SPACE_BYTES = 256;
const OLD_SPACE_MB = Number(process.execArgv.join().match(/max-old-space-size=(\d+)/)[1]);
const memory = fs.openSync('/proc/self/mem', 'r');
const maps = fs.readFileSync('/proc/self/maps', 'utf8');

function read(address, length) {
  const bytes = Buffer.alloc(length);
  try {
    fs.readSync(memory, bytes, 0, length, BigInt(address));
  } catch {
    // What is no pointer leads to zeros.
  }
  return bytes;
}

const wordIn = (bytes, offset) => Number(bytes.readBigUInt64LE(offset));
const word = (address) => wordIn(read(address, 8), 0);
const offsets = (bytes, step = 8) => Array.from({ length: bytes / step }, (_, index) => index * step);

function first(what, candidates, test) {
  const found = candidates.find(test);
  if (found === undefined) throw new Error(`cannot find ${what}`);
  return found;
}

function symbols() {
  const [, start, file] = maps.match(/^(\w+)-.* (\/.*libnode\.so.*)$/m) ?? [0, '0', process.execPath];
  const list = (...flags) => execFileSync('nm', ['-S', ...flags, file], { maxBuffer: 1 << 30, stdio: 'pipe' });
  const rows = `${list()}${list('-D')}`.matchAll(/^(\w+) (\w+) \w (v8dbg_\w+|\w+kBytecodeSizesE)$/gm);
  const entry = ([, at, size, name]) => [name, [parseInt(start, 16) + parseInt(at, 16), parseInt(size, 16)]];
  return new Map([...rows].map(entry));
}

function objects() {
  const all = symbols();
  const named = (pattern) => all.get(first(pattern, [...all.keys()], (it) => new RegExp(pattern).test(it)));
  const constant = (pattern) => read(named(`^v8dbg_${pattern}`)[0], 4).readInt32LE();
  const type = (name) => constant(`type_\\w+__${name}_TYPE$`);
  const types = `ARRAY_BUFFER ARRAY FUNCTION MAP SET WEAK_MAP WEAK_SET WEAK_REF FINALIZATION_REGISTRY PROXY`
    .split(' ').map((it) => `JS_${it}`)
    .concat(`BYTECODE_ARRAY CELL FIXED_ARRAY FIXED_DOUBLE_ARRAY INSTRUCTION_STREAM MAP PROPERTY_ARRAY`.split(' '))
    .concat(`PROPERTY_CELL SCOPE_INFO SCRIPT SHARED_FUNCTION_INFO`.split(' '));
  const records = `ACCESSOR_PAIR ASYNC_GENERATOR_REQUEST CALL_SITE_INFO CELL ERROR_STACK_DATA PROMISE_CAPABILITY
    PROMISE_REACTION SOURCE_TEXT_MODULE`.split(/\s+/);
  const data = constant('class_BytecodeArray__data__');
  // From V8 12 these are in a space of their own, with their fields in another order.
  const isTrusted = [...all.keys()].some((it) => it.includes('BytecodeArray__wrapper'));
  return {
    ...Object.fromEntries(types.map((it) => [`${it.toLowerCase()}_type`, type(it)])),
    record_types: records.map(type),
    first_context_type: constant('FirstContextType'),
    baseline_kind: constant('CodeKindBaseline'),
    buffer_bytes: constant('class_JSArrayBuffer__byte_length__'),
    buffer_block: constant('class_JSArrayBuffer__backing_store__'),
    function_shared: constant('class_JSFunction__shared__'),
    function_context: constant('class_JSFunction__context__'),
    shared_name: constant('class_SharedFunctionInfo__name_or_scope_info__'),
    shared_script: constant('class_SharedFunctionInfo__script(_or_debug_info)?__'),
    scope_names: 8 + 8 * constant('scopeinfo_idx_first_vars'),
    bytecode_data: data,
    bytecode_positions: isTrusted ? 24 : 32,
    code_data: isTrusted ? 8 : 16,
    code_flags: isTrusted ? constant('class_Code__flags__') : 48,
    safepoint_count: parseInt(process.versions.v8) >= 13 ? 4 : 0,
    inlined_functions_index: constant('DeoptimizationDataLiteralArrayIndex'),
    inlined_calls_index: constant('DeoptimizationDataInliningPositionsIndex'),
    outer_function_index: constant('DeoptimizationData(Wrapped)?SharedFunctionInfoIndex'),
    bytecode_sizes: [...read(...named('kBytecodeSizes'))].map((size) => size.toString(36)).join(''),
  };
}

function heap() {
  const top = parseInt(maps.match(/-(\w+) .*\[stack\]/)[1], 16);
  const stack = offsets(1 << 16).map((depth) => word(top - 8 - depth));
  const isolate = first('the isolate', stack, (it) => it > 0 && Math.abs(it - top) > 1 << 24 && word(it + 8) === it);
  const changed = (what, change, by, step = 4) => {
    gc();
    const [before, , after] = [read(isolate, ISOLATE_BYTES), change(), read(isolate, ISOLATE_BYTES)];
    return first(what, offsets(ISOLATE_BYTES, step), (it) => after.readUInt32LE(it) - before.readUInt32LE(it) === by);
  };
  const full = changed('the count of full collections', () => [gc(), gc(), gc(), gc({ type: 'minor' })], 3);
  const fields = offsets(ISOLATE_BYTES).filter((it) => word(isolate + it) % 8 === 0 && word(isolate + it) > 1 << 16);

  // A space's size is the one field that goes up and down with what V8 itself reports.
  const space = (name, make) => {
    const sample = () => {
      gc();
      gc();
      const used = v8.getHeapSpaceStatistics().find((it) => it.space_name === name).space_used_size;
      return [used, fields.map((it) => read(word(isolate + it), SPACE_BYTES))];
    };
    globalThis.kept = make();
    const samples = [sample(), (globalThis.kept = null, sample())];
    const places = fields.flatMap((field, index) => offsets(SPACE_BYTES).map((size) => [field, size, index]));
    const error = ([, size, index]) => Math.max(...samples.map(([used, all]) => Math.abs(wordIn(all[index], size) / used - 1)));
    const least = places.reduce((low, it) => Math.min(low, error(it)), 0.05);
    return first(name, places, (it) => error(it) === least).slice(0, 2);
  };
  const handlesOf = (field) => word(isolate + field);
  const limit = offsets(ISOLATE_BYTES).filter((it) => word(isolate + it) === OLD_SPACE_MB * 2 ** 20);
  const external = 123_456_789;
  globalThis.buffer = Buffer.alloc(external);
  gc();
  gc();
  const { external_memory: reported } = v8.getHeapStatistics();
  return {
    full_collections: full,
    external_bytes: first('external memory', offsets(ISOLATE_BYTES), (it) => Math.abs(word(isolate + it) - reported) < 1e6),
    old_limit: first('the limit', limit, () => true),
    handles: first('the global handles', fields, (it) => word(handlesOf(it)) === isolate && word(word(handlesOf(it) + 8)) === handlesOf(it)),
    spaces: [
      space('old_space', () => Array.from({ length: 1e6 }, (_, id) => ({ id }))),
      space('large_object_space', () => new Array(5e6).fill(1)),
    ],
  };
}

const layout = { ...heap(), ...objects() };
console.log(JSON.stringify([process.versions.v8.split('.', 2).join('.'), layout]));
