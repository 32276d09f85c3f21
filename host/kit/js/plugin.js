import { on } from "./andon/index.js";

export const onReading = on("1:1", { celsius: Number }, (reading, cx) => {
  cx.set("last", reading.celsius);
  if (reading.celsius > cx.setting("limit", 200)) {
    cx.alarm("overheat", `running at ${reading.celsius} °C`);
  } else {
    cx.clear("overheat");
  }
});
