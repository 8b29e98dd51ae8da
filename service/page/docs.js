// With no validatorUrl, Swagger UI sends the spec nowhere.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#docs", validatorUrl: null });
