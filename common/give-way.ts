// Parsing, hashing and rendering a huge message each hold the thread. Other calls get their turn between those steps.
import { setTimeout as sleep } from "node:timers/promises";

const HUGE = 2 ** 20;
/** About what a step takes. One turn of the event loop would not do, since a call needs several. */
const MS_PER_HUGE = 8;

/** Takes the bytes or characters that the last step dealt with. */
export const giveWay = (size: number): Promise<void> | undefined =>
  size < HUGE ? undefined : sleep((MS_PER_HUGE * size) / HUGE);
