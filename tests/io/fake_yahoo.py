"""Yahoo's replies, served to the real yfinance in place of its HTTP transport."""

import json
from urllib.parse import parse_qs, unquote, urlsplit

import pandas as pd
import requests

NOT_FOUND = {"code": "Not Found", "description": "No data found, symbol may be delisted"}
SERVER_ERROR = {"code": "Internal Server Error", "description": "Internal error"}
FAULTS = {
    "unknown": (404, {"chart": {"result": None, "error": NOT_FOUND}}),
    "rate limit": (429, "Too Many Requests"),
    "outage": (503, "<html>Will be right back...</html>"),
    "json error": (500, {"chart": {"result": None, "error": SERVER_ERROR}}),
    "empty": (200, ""),
}


class FakeYahoo(requests.adapters.BaseAdapter):
    def __init__(self):
        super().__init__()
        self.stocks = {}  # ticker -> adjusted closes, currency, time zone, shares traded
        self.faults = {}  # ticker, or "*" for all, -> a fault
        self.splits = {}  # ticker -> {date: new shares per old share}
        self.requested_tickers = []

    def add_stocks(self, prices, currency="USD", zone="America/New_York", shares=1000):
        self.stocks |= {
            name: (each.dropna(), currency, zone, shares) for name, each in prices.items()
        }

    def send(self, request, **_):
        if self.faults.get("*") == "offline":
            raise requests.ConnectionError("no route")
        status, body = self._build_response(urlsplit(request.url))
        response = requests.Response()
        response.status_code, response.url, response.request = status, request.url, request
        response._content = (body if isinstance(body, str) else json.dumps(body)).encode()
        response._content_consumed = True
        return response

    def close(self):
        """There is no connection to close."""

    def _build_response(self, url):
        if url.path.endswith("/getcrumb"):
            return 200, "crumb"
        if url.path.endswith("/finance/quote"):
            return 200, {"quoteResponse": {"result": [], "error": None}}
        if "/chart/" not in url.path:
            return 200, ""
        ticker = unquote(url.path.rpartition("/")[2])
        self.requested_tickers.append(ticker)
        fault = self.faults.get(ticker, self.faults.get("*"))
        if fault in FAULTS or ticker not in self.stocks:
            return FAULTS[fault or "unknown"]
        chart = self._build_chart(ticker, parse_qs(url.query))
        if fault == "no rows":
            chart = {"meta": chart["meta"], "indicators": {"quote": [{}], "adjclose": [{}]}}
        return 200, {"chart": {"result": [chart], "error": None}}

    def _build_chart(self, ticker, query):
        adjusted, currency, zone, shares = self.stocks[ticker]
        opens = (adjusted.index + pd.Timedelta(hours=9.5)).tz_localize(zone).as_unit("s").asi8
        first, last = int(query.get("period1", [0])[0]), int(query.get("period2", [2**40])[0])
        in_range = (opens >= first) & (opens < last)
        closes = (
            2 * adjusted[in_range]
        ).tolist()  # as if half of the value had been paid out since
        bars = dict.fromkeys(("open", "high", "low", "close"), closes)
        splits = {
            str(seconds): {"date": seconds, "numerator": ratio, "denominator": 1}
            for date, ratio in self.splits.get(ticker, {}).items()
            if first <= (seconds := int(opens[adjusted.index.get_loc(date)])) < last
        }
        return {
            "events": {"splits": splits},
            "meta": {
                "currency": currency,
                "symbol": ticker,
                "instrumentType": "EQUITY",
                "exchangeTimezoneName": zone,
                "validRanges": ["1d", "max"],
            },
            "timestamp": opens[in_range].tolist(),
            "indicators": {
                "quote": [bars | {"volume": [shares] * len(closes)}],
                "adjclose": [{"adjclose": adjusted[in_range].tolist()}],
            },
        }
