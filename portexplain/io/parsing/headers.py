"""The meanings of vendors' column headings, which are compared in normalized form.

Covers Yahoo, R's tidyquant and quantmod, CRSP, Compustat, Bloomberg, Refinitiv, Tiingo, Polygon,
Alpha Vantage, Sharadar, Stooq, Tushare, AKShare and Wind.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from portexplain.io.parsing.units import strip_unit


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Each tuple is in order of preference.
DATE = _split_names(
    "date dates datetime timestamp time day month observationdate tradedate asofdate asof "
    "datadate caldt dlycaldt mthcaldt tradedt trddt pricedate datum fecha data 日期"
)

# Identifiers.
SYMBOL = _split_names(
    "ticker tickers symbol tickersymbol tradingsymbol tsymbol tscode sinfowindcode windcode stkcd "
    "orderbookid 股票代码"
)
# One security keeps such an identifier for life, whatever its ticker.
PERMANENT_ID = _split_names("permno lpermno permaticker compositefigi figi permid secid securityid")
# A company has one for all its share classes, or a security may be given a new one.
SECONDARY_ID = _split_names("gvkey isin sedol cusip")
TICKER = (
    SYMBOL
    + _split_names("tic ric stock asset instrument security code")
    + PERMANENT_ID
    + SECONDARY_ID
    + _split_names("id name factor")
)
TUSHARE = _split_names("tscode sinfowindcode")  # tables that count lots and thousands
CLASSIFICATION = _split_names("sector industry exchange currency country permco iid shrcd exchcd")

# Prices. `normalize_heading` maps every spelling of an adjusted close to "adjclose".
TOTAL_RETURN_INDEX = _split_names(
    "totreturnindexgrossdvds totreturnindexnetdvds totalreturnindex returnindex"
)
ADJUSTED = ("adjclose", *TOTAL_RETURN_INDEX, "splitadjclose")
CLOSE = _split_names(
    "close closelast closeprice closingprice priceclose trpriceclose trcloseprice trdprc1 price "
    "pxlast pxclose last lastprice prc dlyprc mthprc dlyclose prccd prccm sdqclose clsprc "
    "schlusskurs zuletzt zamkniecie 收盘 收盘价"
)
# Sharadar's plain close is adjusted for splits, so it has another column for the quoted price.
UNADJUSTED = ("unadjclose", *CLOSE)
PRICE = (*ADJUSTED, *CLOSE, "unadjclose")
SPLIT = _split_names("stocksplits splitcoefficient splitratio splitfactor split splits")
# Cumulative factors, by which the close is multiplied or divided.
PRICE_MULTIPLIER = _split_names(
    "adjfactor adjustmentfactor adjustfactor cumadjfactor sdqadjfactor hfqfactor trfd trfm"
)
PRICE_DIVISOR = _split_names("cfacpr dlycumfacpr mthcumfacpr ajexdi ajexm qfqfactor")

# Returns.
PERCENT_RETURN = _split_names(
    "trt1m daytodaytotreturngrossdvds daytodaytotreturnnetdvds trtotalreturn1d 1daytotalreturn "
    "pctchg chgpct1d 涨跌幅"
)
LOG_RETURN = ("logreturn",)  # in every spelling, through `normalize_heading`
RETURN = (
    _split_names(
        "totalreturn totalreturns totret return returns ret dlyret mthret simplereturn dailyreturn "
        "dailyreturns weeklyreturns monthlyreturn monthlyreturns dretwd"
    )
    + PERCENT_RETURN
    + LOG_RETURN
)
PRICE_RETURN = _split_names("retx dlyretx mthretx")  # without dividends
DELISTING_RETURN = ("dlret",)
CRSP_PRICE = _split_names("prc dlyprc mthprc altprc")
CRSP_RETURN = _split_names("ret retx dlret dlyret dlyretx mthret mthretx")

# Volumes.
VALUE_TRADED = _split_names(
    "valuetraded tradedvalue tradingvalue dollarvolume dollarvol turnovervalue quotevolume "
    "dlyprcvol mthprcvol 成交额"
)
# Money, thousands of money or a ratio, depending on the vendor.
AMOUNT = _split_names("amount turnover sdqamount")
SHARES_TRADED = _split_names(
    "sharestraded sharevolume pxvolume cshtrd cshtrm dlyvol mthvol trvolume acvoluns"
)
VOLUME = _split_names("volume vol wolumen")  # shares, if the file also has a price
ADJUSTED_VOLUME = _split_names("adjvolume adjustedvolume")
TURNOVER_RATIO = _split_names("turnoverrate turnoverratio turnoverratef turn 换手率")

SUMMARY = _split_names("total totals grandtotal average")
REMARK = _split_names("remark remarks note notes comment comments status source day weekday")
MEMBER = _split_names("member membership inindex")

# Columns of a wide table that are not stocks.
ROW_NUMBER = _split_names("index level0 row rownum rownumber rowid obs x x1 n no nr id idx")
CALENDAR = _split_names(
    "year fiscalyear fyear yr quarter qtr month yearmonth yyyymm week weekofyear day weekday "
    "dayofweek dow dayofyear"
)
AGGREGATE = SUMMARY + _split_names("index benchmark market marketindex portfolio")

OTHER_FIELDS = _split_names(
    "open high low pxopen pxhigh pxlow dividends dividendamount divcash capitalgains change vwap "
    "transactions adjopen adjhigh adjlow preclose openint shrout prcod prchd prcld priceopen "
    "pricehigh pricelow openprice highprice lowprice"
)
OTHER_FIELD_PARTS = _split_names("open high low vol vwap div share cshtr eps")
VOLUME_FIELDS = VALUE_TRADED + AMOUNT + SHARES_TRADED + VOLUME + ADJUSTED_VOLUME
FIELDS = frozenset(
    PRICE + RETURN + VOLUME_FIELDS + SPLIT + PRICE_MULTIPLIER + PRICE_DIVISOR + OTHER_FIELDS
)
# A table with one of these holds one stock, whatever its other columns.
CERTAIN_FIELDS = frozenset(PRICE + LOG_RETURN) - {"price", "last", "prc"}
MAX_WORD_TICKER_LENGTH = 4  # as in OPEN, LOW and CASH
MARKET_INDEX_PATTERN = re.compile(r"^\^|^\.[a-z]| index$|^s&?p ?\d{3}$", re.IGNORECASE)
# Polygon's one-letter headings, which are case-sensitive: in capitals they are tickers.
ABBREVIATIONS = {
    "T": "ticker",
    "o": "open",
    "h": "high",
    "l": "low",
    "c": "close",
    "v": "volume",
    "vw": "vwap",
    "n": "transactions",
}

ADJUSTMENT_MARKER = re.compile(
    r"(?P<negation>un|non|not)?(?P<kind>(?:splits?|dividends?|div|and)*)"
    r"(?:adjusted|adjustment|adjust|adj|[hq]fq)|(?P<raw>raw)"
)
LOG_RETURN_PATTERN = re.compile(
    r"(?:daily|weekly|monthly|total)?(?:(?:log|ln|l)(?:total|daily)?ret(?:urn)?s?|"
    r"ret(?:urn)?s?(?:log|ln)|continuous(?:lycompounded)?returns?)(?:1d)?"
)
FORWARD_RETURN_PATTERN = re.compile(r"fwd|forward|next|future|lead")

# Classifications. The patterns are searched in normalized headings.
GROUP = _split_names("group sector gicssector industry")
CATEGORY = re.compile(
    r"sector|secteur|sektor|settore|branche|industr|gics|naics|trbc|bics|nace|country|region"
    r"|categor|^icb|^h?sic(?:cd|code|h|\d)?$|^g(?:group|ind|subind)$|^ff\d+$"
    r"|^(?:group|class|classification|bucket|cluster)(?:code|id|name)?$"
)
MEASURE = re.compile(r"beta|momentum|rank|score|weight|exposure|loading|return|size|count$")

# Dates. The patterns are searched in normalized headings.
EPOCH_HEADING = re.compile(r"time|date|epoch|unix|^(?:t|ts|index|windowstart|tsevent)$")
# Dates that describe a stock, and do not date its row.
DATE_ATTRIBUTE = re.compile(
    r"added|ipo|listing|listed|founded|incorporat|inception|maturity|expir|exdiv|^exdate"
    r"|dividend|earnings|purchase|acquired|bought|firsttrade|accrual|settle"
)

# Holdings files. The patterns are searched in the text as it is written.
ASSET_CLASS = _split_names(
    "assetclass assettype securitytype sectype instrumenttype holdingtype assetcategory type "
    "anlageklasse"
)
DESCRIPTION = re.compile(r"name|description|company|holding|security")
WEIGHT = re.compile(r"(?i)weight|wgt|gewicht|(?:%|percent|pct).*(?:assets|fund|portfolio|nav)")
PLAIN_WEIGHT = re.compile(
    r"(?i)\W*(?:(?:(?:fund|portfolio|index|market|percent)\W*)?(?:weight(?:s|ing)?|wgt|gewichtung)"
    r"(?:[\W_]*(?:pct|percent))?|(?:percent|pct)?\W*(?:of\W*)?(?:net\W*)?"
    r"(?:assets|funds?|portfolio|nav))\W*"
)
EQUITY_CLASS = re.compile(r"(?i)equit|stock|share|aktien|reit|adr")
CASH_CLASS = re.compile(
    r"(?i)\b(?:cash(?! equit)|money market|futures?|forwards?|fx|currency|derivatives?|geldmarkt)\b"
)
CASH_HOLDING = re.compile(
    r"(?i)^\W*(?:(?:USD|EUR|GBP|JPY|CHF|CAD|AUD|HKD)[\W_]*(?:cash.*)?|u\.?s\.? ?dollars?|euro"
    r"|cash(?:[\W_]*(?:[a-z]{3}|(?:&|and|collateral|balance|equiv).*))?|(?:net )?other assets.*)$"
    r"|\bmoney market\b|\be-?mini\b|\bindex futures?\b|\bfutures\b"
)
TOTAL_ROW = re.compile(r"(?i)^(?:(?:grand|sub|portfolio|fund)[ -]?)?(?:totals?|summe|gesamt)\b")

# Index histories. ADDED and REMOVED are also the words of a column of actions.
TICKER_LIST = _split_names("tickers ticker symbols symbol constituents members components stocks")
ADDED = _split_names(
    "added add adds addition additions dateadded datefirstadded addeddate adddate addedticker "
    "joined join joindate entry entrydate entered included inclusion inclusiondate indate datein"
)
REMOVED = _split_names(
    "removed remove removal removals dateremoved removeddate removaldate removedticker deleted "
    "delete deletion deletions deletiondate dropped drop left leave leavedate exit exitdate "
    "excluded exclusion exclusiondate outdate dateout"
)
ACTION_FLAGS = {"in": 1, "+": 1, "joiner": 1, "out": 0, "-": 0, "leaver": 0}
INTERVAL_START = _split_names(
    "start startdate datestart from fromdate datefrom validfrom effectivefrom begin begindate "
    "since membersince firstdate mbrstartdt"
)
INTERVAL_END = _split_names("end enddate dateend to todate dateto validto effectiveto until")
LAST_DAY = _split_names("thru through thrudate lastdate lastday ending mbrenddt")


def normalize_name(name: str) -> str:
    """Return the case-folded letters and digits of `name`."""
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(maxsize=1 << 14)
def normalize_heading(heading: str) -> str:
    """Return the key of `heading` in this module's tables, without its unit or ordinal."""
    name = normalize_name(heading)
    if name in FIELDS:
        return name
    name = normalize_name(strip_unit(re.sub(r"^\d+[a-z]?\. ", "", heading)))
    if LOG_RETURN_PATTERN.fullmatch(name):
        return "logreturn"
    marker = ADJUSTMENT_MARKER.search(name)
    if marker is None:
        return name
    remainder = name[: marker.start()] + name[marker.end() :]
    # ADJ and RAW alone may be tickers.
    if remainder not in (*CLOSE, "px", "closing") and name not in ("adjusted", "unadjusted"):
        return name
    if marker["negation"] or marker["raw"]:
        return "unadjclose"
    return "splitadjclose" if marker["kind"] in ("split", "splits") else "adjclose"


def find_preferred_name(names: Iterable[str], preferred: Sequence[str]) -> str | None:
    """Return the one of `names` whose normalized form comes first in `preferred`."""
    names = list(names)[::-1]
    by_normalized = {normalize_heading(name): name for name in names}
    by_normalized |= {normalize_name(name): name for name in names}
    return next((by_normalized[name] for name in preferred if name in by_normalized), None)


def is_field_header(names: Iterable[str]) -> bool:
    """Return whether `names` are Open, Close and so on, and not tickers such as LOW and OPEN."""
    distinct = {normalize_heading(name) for name in names if name}
    known = distinct & FIELDS
    if not known.isdisjoint(CERTAIN_FIELDS):
        return True
    return 2 * len(known) >= len(distinct) and (len(known) > 2 or not known.isdisjoint(PRICE))


def expand_abbreviations(columns: dict[int, str]) -> dict[int, str]:
    """Spell out the headings of a table that has Polygon's o, h, l and c."""
    names = set(columns.values())
    if not names.issuperset("ohlc") or 2 * len(names & ABBREVIATIONS.keys()) < len(names):
        return columns
    return {column: ABBREVIATIONS.get(name, name) for column, name in columns.items()}
