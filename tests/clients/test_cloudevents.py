"""Sends events to the billing spec with the CloudEvents SDK for Python, in both content modes."""

import unittest
from datetime import UTC, datetime, timedelta, timezone

from billing_daemon import CELLS_PATH, serve_billing_spec
from cloudevents.core.bindings.http import HTTPMessage, to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent
from cloudevents.v1 import conversion as legacy_conversion
from cloudevents.v1.http import CloudEvent as LegacyCloudEvent

# Binary mode percent-encodes each of the space, the `%` and the letter outside ASCII.
CUSTOMER = "Müller & Söhne 100%"
EVENT_TIME = datetime(2026, 6, 1, 12, 0, 0, 250_000, UTC)


def create_event(event_id: str, units: int, **attributes: object) -> CloudEvent:
    defaults = {"source": "https://example.com/gateway", "type": "api.call", "subject": CUSTOMER, "time": EVENT_TIME}
    return CloudEvent(
        {**defaults, "id": event_id, "datacontenttype": "application/json", **attributes}, {"units": units}
    )


class CloudEventsTest(unittest.TestCase):
    def setUp(self) -> None:
        self.daemon = self.enterContext(serve_billing_spec())

    def send_message(self, message: HTTPMessage) -> None:
        response = self.daemon.request_json(f"{CELLS_PATH}/usage/records", message.body, message.headers)
        self.assertEqual(response, {"records": 1, "rejected": 0})

    def get_invoices(self) -> list[tuple[str, int, str]]:
        rows = self.daemon.request_json(f"{CELLS_PATH}/invoices/state")["rows"]
        return [(row["customer"], row["units"], row["due"]) for row in rows]

    def test_an_event_is_the_same_in_both_modes(self) -> None:
        self.send_message(to_structured_event(create_event("1", 2500)))
        self.send_message(to_binary_event(create_event("2", 5000)))
        self.send_message(to_binary_event(create_event("1", 2500)))
        self.send_message(to_structured_event(create_event("2", 5000)))
        self.assertEqual(self.get_invoices(), [(CUSTOMER, 7500, "3.00")])

    def test_the_offset_of_the_time_selects_the_price(self) -> None:
        # The price rises from 0.0004 to 0.0005 at 00:00 UTC on this day.
        before_change = datetime(2026, 6, 15, 1, 59, 59, tzinfo=timezone(timedelta(hours=2)))
        after_change = before_change + timedelta(seconds=1)
        for mode, encode_event in [("binary", to_binary_event), ("structured", to_structured_event)]:
            self.send_message(encode_event(create_event(f"{mode}-1", 10_000, subject=mode, time=before_change)))
            self.send_message(encode_event(create_event(f"{mode}-2", 10_000, subject=mode, time=after_change)))
        self.assertEqual(self.get_invoices(), [("binary", 20_000, "9.00"), ("structured", 20_000, "9.00")])

    def test_an_extension_attribute_corrects_an_event(self) -> None:
        self.send_message(to_structured_event(create_event("1", 9999)))
        self.send_message(to_binary_event(create_event("2", 2500, corrects="1")))
        self.assertEqual(self.get_invoices(), [(CUSTOMER, 2500, "1.00")])
        self.send_message(to_structured_event(create_event("3", 0, corrects="1")))
        self.assertEqual(self.get_invoices(), [])

    def test_the_legacy_api_works_in_both_modes(self) -> None:
        attributes = {"source": "gateway", "type": "tokens", "subject": "acme", "datacontenttype": "application/json"}
        for encode_event in [legacy_conversion.to_binary, legacy_conversion.to_structured]:
            headers, body = encode_event(LegacyCloudEvent(attributes, {"units": 100_000}))
            self.send_message(HTTPMessage(headers, body))
        self.assertEqual(self.get_invoices(), [("acme", 200_000, "3.00")])
