from shop.models import Customer, Store


def store_middleware(respond):
    def with_store(request):
        request.store = Store.objects.get(domain=request.get_host().partition(":")[0])
        return respond(request)

    return with_store


def store_of(request):
    return request.store


def customer_of(request):
    key = request.headers.get("X-Api-Key")
    return Customer.objects.filter(api_key=key).first() if key else None
