// A fast path for `JSON.stringify` of a prompt, which is sent whole in every turn.

/** Ids below this have at most six digits, so with a comma and their length they fit in eight bytes. */
const TABLED_IDS = 2 ** 18;
const SLOT_BYTES = 8;
/** Ten digits and a comma. */
const MOST_BYTES = 11;

const slots = Buffer.alloc(TABLED_IDS * SLOT_BYTES);
const table = new DataView(slots.buffer, slots.byteOffset, slots.length);
let scratch = Buffer.alloc(0);

function writeIds(ids: Uint32Array, out: Buffer, start: number): number {
  const view = new DataView(out.buffer, out.byteOffset, out.length);
  let at = start;
  for (let index = 0; index < ids.length; index++) {
    const id = ids[index] as number;
    const slot = id * SLOT_BYTES;
    const high = id < TABLED_IDS ? table.getUint32(slot + 4, true) : 0;
    if (high === 0) {
      const length = out.write(`${id},`, at, "latin1");
      if (id < TABLED_IDS) slots[slot + 7] = out.copy(slots, slot, at, at + length);
      at += length;
      continue;
    }
    view.setUint32(at, table.getUint32(slot, true), true);
    view.setUint32(at + 4, high, true);
    at += high >>> 24;
  }
  return at;
}

/** The bytes of `[1,2,3]`. The next call overwrites them. */
export function idsJson(ids: Uint32Array): Buffer {
  const most = (ids.length + 1) * MOST_BYTES;
  if (scratch.length < most) scratch = Buffer.allocUnsafeSlow(2 * most);
  scratch.write("[");
  const end = Math.max(writeIds(ids, scratch, 1), 2);
  scratch.write("]", end - 1);
  return scratch.subarray(0, end);
}
