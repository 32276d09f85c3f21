// `andon build` starts from here. Importing the plugin registers its handlers, and `handler` exports them to the host.
import "./plugin.js";

export { handler } from "./andon/component.js";
