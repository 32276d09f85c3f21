//! Deducts stock for each order, and closes an order that is not paid in time.
//! The key is the order.

use andon_sdk::prelude::*;

const CREATED: EventId = EventId::new(5, 1);
const PAID: EventId = EventId::new(5, 2);
const CLOSED: EventId = EventId::new(5, 3);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Order {
    order_id: i64,
    sku: String,
    quantity: u32,
    price: Decimal,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Payment {
    order_id: i64,
}

fn on_created(order: Order, cx: &mut Context) -> Result {
    let Order {
        order_id,
        sku,
        quantity,
        price,
    } = &order;
    let shop = cx.sql("shop");

    let insert = "INSERT INTO orders VALUES (?, ?, ?, ? * ?, 'new')";
    shop.execute(insert, (*order_id, sku, *quantity, price, *quantity))?;

    let deduct = "UPDATE stock SET quantity = quantity - ? WHERE sku = ? AND quantity >= ?";
    let matched_rows = shop.execute(deduct, (*quantity, sku, *quantity))?;
    if matched_rows == 0 {
        // The statements are one transaction, so this also rolls back the insert.
        return reject(format_args!("{sku} is out of stock"));
    }

    let pay_within_seconds = cx.setting("pay_within_seconds")?.unwrap_or(1800);
    cx.set_timer("unpaid", Duration::from_secs(pay_within_seconds), &order)
}

fn on_paid(payment: Payment, cx: &mut Context) -> Result {
    let mark_paid = "UPDATE orders SET status = 'paid' WHERE id = ? AND status <> 'closed'";
    let matched_rows = cx.sql("shop").execute(mark_paid, (payment.order_id,))?;
    if matched_rows == 0 {
        return reject("the order is closed or unknown, so the payment must be refunded");
    }
    cx.cancel_timer("unpaid");
    Ok(())
}

fn on_unpaid(order: Order, cx: &mut Context) -> Result {
    let shop = cx.sql("shop");
    let close = "UPDATE orders SET status = 'closed' WHERE id = ?";
    shop.execute(close, (order.order_id,))?;
    let restock = "UPDATE stock SET quantity = quantity + ? WHERE sku = ?";
    shop.execute(restock, (order.quantity, &order.sku))?;
    cx.emit(CLOSED, &order)
}

handlers! { CREATED => on_created, PAID => on_paid, Timer("unpaid") => on_unpaid }

#[cfg(test)]
mod tests {
    use super::*;

    fn shop(in_stock: bool) -> test::Host {
        let database = move |statement: &test::Statement| {
            let matches_a_row = in_stock || !statement.text.contains("stock");
            Ok(sql::Rows::affected(matches_a_row.into()))
        };
        test::Host::new(plugin()).sql(database)
    }

    fn place_order(host: &mut test::Host) -> test::Run {
        let order = json!({ "orderId": 7, "sku": "nut", "quantity": 3, "price": "0.10" });
        host.send(CREATED, "7", order)
    }

    #[test]
    fn an_unpaid_order_is_closed_and_a_paid_one_never_is() {
        let mut host = shop(true);
        let created = place_order(&mut host);
        assert_eq!(
            created.statements()[0].params[3],
            sql::Value::Decimal("0.10".into())
        );
        let timers = host.advance(Duration::from_hours(1));
        assert_eq!(timers[0].emits()[0].id, CLOSED);

        let mut host = shop(true);
        place_order(&mut host).done();
        host.send(PAID, "7", json!({ "orderId": 7 })).done();
        assert!(host.advance(Duration::from_hours(1)).is_empty());
    }

    #[test]
    fn an_order_for_what_is_out_of_stock_leaves_no_row() {
        let run = place_order(&mut shop(false));
        assert_eq!(run.rejection(), Some("nut is out of stock"));
        assert!(run.statements().is_empty());
    }
}
