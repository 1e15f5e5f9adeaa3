openapi: 3.1.0
info: {title: Shop, version: "1"}
paths:
  /orders/{id}:
    parameters: &order
      - {name: id, in: path, required: true, schema: {type: string}}
    get: {operationId: getOrder, summary: Read an order.}
    delete: {operationId: deleteOrder, summary: Delete an order for good.}
  /orders/{id}/cancel:
    parameters: *order
    post: {operationId: cancelOrder, summary: Cancel an order.}
  /orders/{id}/refunds:
    parameters: *order
    post:
      operationId: refundOrder
      summary: Refund an order, in whole or in part.
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, properties: {amount: {type: number}}, required: [amount]}
