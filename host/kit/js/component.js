// `andon build` starts from here.
import "./plugin.js";

export { handler } from "./andon/component.js";
