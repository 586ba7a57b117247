import { constants, getPriority, setPriority } from "node:os";

const PRIORITY_STEP = 10;

/** Lets a gateway on the same cores go first. On Linux it lowers the calling thread, and elsewhere the whole process. */
export const lowerPriority = (): void =>
  setPriority(Math.min(getPriority() + PRIORITY_STEP, constants.priority.PRIORITY_LOW));
