export { malformedCall, TRUNCATED_CALL } from "./reading.js";
