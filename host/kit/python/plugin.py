from dataclasses import dataclass

from andon import Context, on


@dataclass
class Reading:
    celsius: float


@on("1:1")
def on_reading(reading: Reading, cx: Context) -> None:
    cx.set("last", reading.celsius)
    if reading.celsius > cx.setting("limit", 200):
        cx.alarm("overheat", f"running at {reading.celsius} °C")
    else:
        cx.clear("overheat")
