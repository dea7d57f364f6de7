"""The Nexmark queries in DuckDB's SQL. Each has the columns of its spec in nexmark/."""

WINDOW_START = "time_bucket(interval '10 seconds', dateTime)"
DAY = "strftime(dateTime, '%Y-%m-%d') as day"
VALID_BIDS = """
    auction inner join bid on auction.id = bid.auction
    and bid.dateTime >= auction.dateTime and bid.dateTime <= auction.expires"""
IS_WINNING_BID = "row_number() over (partition by auction.id order by bid.price desc, bid.dateTime) = 1"
PRICE_RANGES = {
    "total": "",
    "rank1": "filter (where price < 10000)",
    "rank2": "filter (where price between 10000 and 999999)",
    "rank3": "filter (where price >= 1000000)",
}


def build_counts(argument: str, suffix: str) -> str:
    return ", ".join(f"count({argument}) {clause} as {prefix}_{suffix}" for prefix, clause in PRICE_RANGES.items())


BID_COUNTS = build_counts("*", "bids")
ALL_COUNTS = ", ".join(
    [BID_COUNTS, build_counts("distinct bidder", "bidders"), build_counts("distinct auction", "auctions")]
)

QUERIES = {
    "q0": "select * exclude (channel, url) from bid",
    "q1": "select * exclude (channel, url) replace (price * 0.908 as price) from bid",
    "q2": "select auction, price from bid where auction % 123 = 0",
    "q3": """
        select name, city, state, auction.id from person inner join auction on person.id = auction.seller
        where category = 10 and state in ('OR', 'ID', 'CA')""",
    "q4": f"""
        with winners as (select category, max(price) as price from {VALID_BIDS} group by auction.id, category)
        select category, avg(price) as avg_price from winners group by category""",
    "q5": """
        with panes as (
            select auction, epoch_ms(dateTime) // 2000 as pane, count(*) as bid_count from bid group by all
        ), windows as (
            select auction, pane - range as first_pane, sum(bid_count)::bigint as num
            from panes cross join range(5) group by all
        )
        select auction, num from windows qualify num = max(num) over (partition by first_pane)""",
    "q6": f"""
        with winners as (select seller, price, bid.dateTime from {VALID_BIDS} qualify {IS_WINNING_BID})
        select seller, avg(price) over (partition by seller order by dateTime rows 10 preceding) as avg_price
        from winners""",
    "q7": f"""
        select * exclude (channel, url) from bid qualify price = max(price) over (partition by {WINDOW_START})""",
    "q8": f"""
        with registrations as (select id, name, {WINDOW_START} as starttime from person),
        openings as (select seller as id, {WINDOW_START} as starttime from auction)
        select * from registrations semi join openings using (id, starttime)""",
    "q9": f"""
        select auction.*, bid.auction, bidder, price, bid.dateTime as bid_dateTime, bid.extra as bid_extra
        from {VALID_BIDS} qualify {IS_WINNING_BID}""",
    "q10": """
        select * exclude (channel, url), strftime(dateTime, '%Y-%m-%d') as dt, strftime(dateTime, '%H:%M') as hm
        from bid""",
    "q11": """
        with marked as (
            select bidder, dateTime,
                dateTime >= lag(dateTime) over (partition by bidder order by dateTime) + interval '10 seconds' as is_new
            from bid
        ), numbered as (
            select *, count(*) filter (where is_new) over (partition by bidder order by dateTime) as number from marked
        )
        select bidder, count(*) as bid_count, min(dateTime) as starttime,
            max(dateTime) + interval '10 seconds' as endtime
        from numbered group by bidder, number""",
    # Processing time does not advance while Weir reads a file, so there is one window.
    "q12": "select bidder, count(*) as bid_count from bid group by bidder",
    "q13": "select auction, bidder, price, dateTime, value from bid inner join side on key = auction % 10000",
    "q14": """
        with converted as (select * exclude (channel, url) replace (price * 0.908 as price) from bid)
        select *, length(extra) - length(replace(extra, 'c', '')) as c_counts,
            case when hour(dateTime) between 8 and 18 then 'dayTime' when hour(dateTime) in (7, 19) then 'otherTime'
            else 'nightTime' end as bidTimeType
        from converted where price > 1000000 and price < 50000000""",
    "q15": f"select {DAY}, {ALL_COUNTS} from bid group by all",
    "q16": f"select channel, {DAY}, strftime(max(dateTime), '%H:%M') as minute, {ALL_COUNTS} from bid group by all",
    "q17": f"""
        select auction, {DAY}, {BID_COUNTS},
            min(price) as min_price, max(price) as max_price, avg(price) as avg_price, sum(price) as sum_price
        from bid group by all""",
    "q18": "select * from bid qualify row_number() over (partition by bidder, auction order by dateTime desc) = 1",
    "q19": """
        select *, row_number() over (partition by auction order by price desc, dateTime) as rank_number
        from bid qualify rank_number <= 10""",
    "q20": """
        select bid.* rename (dateTime as bid_dateTime, extra as bid_extra),
            auction.* exclude (id) rename (dateTime as auction_dateTime, extra as auction_extra)
        from bid inner join auction on bid.auction = auction.id where category = 10""",
    "q21": """
        with identified as (
            select auction, bidder, price, channel,
                case lower(channel) when 'apple' then '0' when 'google' then '1' when 'facebook' then '2'
                when 'baidu' then '3' else regexp_extract(url, '(?:&|^)channel_id=([^&]+)', 1) end as channel_id
            from bid
        )
        select * from identified where length(channel_id) > 0""",
    "q22": """
        select auction, bidder, price, channel,
            split_part(url, '/', 4) as dir1, split_part(url, '/', 5) as dir2, split_part(url, '/', 6) as dir3
        from bid""",
}
# The `partition_by` fields of each query whose output is a directory.
PARTITION_FIELDS = {"q10": "dt, hm"}
