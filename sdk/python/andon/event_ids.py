"""Event IDs, which people write as "module:event" and the host passes as one number.

The high 16 bits of the number are the module, and the low 16 bits are the event.
"""


def parse_event_id(text: str) -> int:
    """Converts text such as "1:2", for module 1 and event 2, to a number."""
    module, event = map(int, text.split(":"))
    if not (0 <= module <= 0xFFFF and 0 <= event <= 0xFFFF):
        raise ValueError(f"{text} is out of range: each half has 16 bits")
    return module << 16 | event


def format_event_id(event_id: int) -> str:
    return f"{module_of(event_id)}:{event_id & 0xFFFF}"


def module_of(event_id: int) -> int:
    return event_id >> 16


#: An open alert is to be checked again. The meta field `alert` has its name.
RECHECK = parse_event_id("65535:3")
#: A timer is due. The meta field `timer` has its name.
TIMER = parse_event_id("65535:4")
