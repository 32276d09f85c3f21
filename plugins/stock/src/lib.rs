//! Deducts stock for each order, and closes an order that is not paid in time. The key is the order.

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
    let (shop, Order { order_id, sku, quantity, price }) = (cx.sql("shop"), &order);
    shop.execute("INSERT INTO orders VALUES (?, ?, ?, ? * ?, 'new')", (*order_id, sku, *quantity, price, *quantity))?;
    let deduct = "UPDATE stock SET quantity = quantity - ? WHERE sku = ? AND quantity >= ?";
    if shop.execute(deduct, (*quantity, sku, *quantity))? == 0 {
        return reject(format_args!("{sku} is out of stock"));
    }
    cx.set_timer("unpaid", Duration::from_secs(cx.setting("pay_within_seconds")?.unwrap_or(1800)), &order)
}

fn on_paid(Payment { order_id }: Payment, cx: &mut Context) -> Result {
    if cx.sql("shop").execute("UPDATE orders SET status = 'paid' WHERE id = ? AND status <> 'closed'", (order_id,))?
        == 0
    {
        return reject("the order is closed or unknown, so the payment must be refunded");
    }
    cx.cancel_timer("unpaid");
    Ok(())
}

fn on_unpaid(order: Order, cx: &mut Context) -> Result {
    let shop = cx.sql("shop");
    shop.execute("UPDATE orders SET status = 'closed' WHERE id = ?", (order.order_id,))?;
    shop.execute("UPDATE stock SET quantity = quantity + ? WHERE sku = ?", (order.quantity, &order.sku))?;
    cx.emit(CLOSED, &order)
}

handlers! { CREATED => on_created, PAID => on_paid, Timer("unpaid") => on_unpaid }

#[cfg(test)]
mod tests {
    use super::*;

    fn order(in_stock: bool) -> (test::Host, test::Run) {
        let answer = move |statement: &test::Statement| {
            Ok(sql::Rows::affected((in_stock || !statement.text.contains("stock")).into()))
        };
        let mut host = test::Host::new(plugin()).sql(answer);
        let run = host.send(CREATED, "7", json!({ "orderId": 7, "sku": "nut", "quantity": 3, "price": "0.10" }));
        (host, run)
    }

    #[test]
    fn an_unpaid_order_is_closed_and_a_paid_one_never_is() {
        let (mut host, created) = order(true);
        assert_eq!(created.statements()[0].params[3], sql::Value::Decimal("0.10".into()));
        assert_eq!(host.advance(Duration::from_hours(1))[0].emits()[0].id, CLOSED);

        let (mut host, _) = order(true);
        host.send(PAID, "7", json!({ "orderId": 7 })).done();
        assert!(host.advance(Duration::from_hours(1)).is_empty());
    }

    #[test]
    fn an_order_for_what_is_out_of_stock_leaves_no_row() {
        let (_, run) = order(false);
        assert_eq!((run.rejection(), run.statements()), (Some("nut is out of stock"), &[][..]));
    }
}
