-- Nexmark q20: the bids in category 10, each with its auction. The join has no bound in time, so it
-- keeps both sides.
CREATE STREAM auction (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'auction', events '10000');
CREATE STREAM bid (WATERMARK FOR dateTime AS dateTime - INTERVAL '4' SECOND)
USING nexmark OPTIONS (table 'bid', events '10000');

SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.dateTime, b.extra, a.itemName,
       a.description, a.initialBid, a.reserve, a.dateTime AS opened, a.expires, a.seller,
       a.category, a.extra AS auction_extra
FROM bid b JOIN auction a ON a.id = b.auction
WHERE a.category = 10
EMIT APPEND;
