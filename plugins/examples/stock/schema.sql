CREATE TABLE stock (sku VARCHAR(40) PRIMARY KEY, quantity BIGINT NOT NULL);
CREATE TABLE orders (
    id       BIGINT PRIMARY KEY,
    sku      VARCHAR(40) NOT NULL,
    quantity BIGINT NOT NULL,
    total    DECIMAL(20, 2) NOT NULL,
    status   VARCHAR(10) NOT NULL
);
